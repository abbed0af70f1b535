-- What a screen shows about one run. These read only the public views, with the caller's rights.

create or replace view batchwork.run_details with (security_invoker) as
select run.run_id, successor.run_id as resumed_as, can_resume,
    can_resume and (run.status = 'canceled' or exists (
        select from batchwork.step_log step
        where step.run_id = run.run_id and (step.result = 'error'
            -- Only a record batch's rejects are tried again, not those of a check or a file.
            or step.kind in ('sql', 'python') and step.items_failed > 0)
    )) as worth_resuming
from batchwork.task_log run
left join batchwork.task_log successor on successor.resumed_from = run.run_id,
lateral (
    select run.finished_at is not null and run.request_type <> 'test' and successor.run_id is null as can_resume
) state;
comment on view batchwork.run_details is 'A row per run: whether it was, can be and needs to be resumed.';
comment on column batchwork.run_details.resumed_as is 'The run that resumed this one, while that is in the log.';
comment on column batchwork.run_details.can_resume is
    'It has ended, is not a test run, and has no resumed_as. resume also checks the process and the rights.';
comment on column batchwork.run_details.worth_resuming is
    'It can be resumed, and was canceled, has a failed step or has rejected records to try again.';

create or replace view batchwork.last_failures with (security_invoker) as
select distinct on (run_id, step_no) * from batchwork.attempt_log
where result = 'error'
order by run_id, step_no, attempt desc;
comment on view batchwork.last_failures is
    'The row of attempt_log for each step''s last failed attempt, even if a later one succeeded.';

grant select on batchwork.run_details, batchwork.last_failures to public;
