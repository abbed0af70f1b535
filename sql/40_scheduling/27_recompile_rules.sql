-- A new release may compile the same rule differently, and a job saved by a release without
-- schedule_states has no row there yet. A rule that no longer compiles stops its job when it is due.
do $$
declare
    moment timestamptz := batchwork_private.clock();
    job batchwork.scheduled_jobs;
    state batchwork_private.schedule_states;
begin
    for job in select * from batchwork.scheduled_jobs where repeat is not null loop
        state := batchwork_private.state_of(job.id);
        begin
            state.rule := batchwork_private.compile_rule(job.repeat, job.fired_at, job.time_zone);
            if isempty(state.passed) then
                state.passed := batchwork_private.passed_by(
                    greatest(job.last_due_at, least(job.next_at, moment) - interval '1 microsecond'),
                    job.time_zone, job.calendar, job.on_holiday);
                state.last_occurrence := batchwork_private.occurrence_of(
                    state.rule, null, job.last_due_at, job.calendar, job.on_holiday);
                state.last_position := batchwork_private.position_of(
                    state.rule, state.last_occurrence, job.calendar, job.on_holiday);
                state.early := batchwork_private.only_instant(state.last_occurrence);
                state := batchwork_private.note_next_occurrence(job, state);
                if job.enabled and job.next_at is null
                    and batchwork_private.next_due_time(job, state, moment) is not null
                then
                    state.problem := 'an error ended it before the last upgrade';
                end if;
            end if;
        exception when data_exception or sqlstate 'BW004' then
            state.rule := null;
            if job.enabled and job.next_at is null then
                state.problem := coalesce(state.problem, sqlerrm);
            end if;
        end;
        perform batchwork_private.save_state(state);
    end loop;
end $$;
