-- An editor's mark stops a process from running for other roles. So an edit is refused while
-- another role counts on that process.

-- Whatever would run one of these processes or take parameters from it, with the path of that one.
create or replace function batchwork_private.affected_by(edited integer[])
returns table (id integer, path text, cause text)
language sql stable as $$
    with recursive affected as (
        select id, parent_id, path, path as cause from batchwork.processes
        where id = any(edited || array(
            select process_id from batchwork_private.compiled where inherits_from && edited))
        union
        select above.*, affected.cause from affected, lateral (
            select id, parent_id, path from batchwork.processes
            where id = affected.parent_id and kind = 'group'
            union all
            select id, parent_id, path from batchwork.processes
            where kind = 'call' and body = affected.path collate "default"
        ) above
    )
    select id, path, cause from affected
$$;

-- Raises if a job or an unfinished run, of a role that does not trust the editor, leads to one of these
-- processes. A job that is due later than a yearly one leaves time for an approval, and health asks for it.
create or replace function batchwork_private.protect_jobs(who text, edited integer[]) returns void
language plpgsql set jit = off as $$
declare
    horizon timestamptz := batchwork_private.clock() + interval '13 months';
    editor oid := batchwork_private.editor_of(who);
    others integer[] := array(
        select id from batchwork_private.live_roles where not batchwork_private.trusts(oid, editor));
    hit record;
begin
    with affected as (
        select * from batchwork_private.affected_by(edited)
    ), at_stake as (
        select job.id as job_id, null::bigint as run_id, role.id as owner_id, process.id as process_id
        from batchwork.scheduled_jobs job
        join batchwork_private.roles role on role.name = job.owner
        join batchwork.processes process on process.path = job.job_name
        where job.next_at < horizon and role.id = any(others)
        union all
        select run.job_id, run.run_id, run.owner_id, step.process_id
        from batchwork_private.unfinished_runs run join batchwork_private.steps step using (run_id)
        where run.owner_id = any(others) and step.finished_at is null
    )
    select at_stake.*, affected.cause, affected.path into hit
    from at_stake join affected on affected.id = at_stake.process_id
    order by run_id nulls first, job_id limit 1;
    if found then
        perform batchwork_private.fail('42501', format(
            'permission denied: "%s" cannot be changed by "%s" while %s%s as role "%s"',
            hit.cause, pg_get_userbyid(editor), 'run ' || hit.run_id || ' of ',
            case when batchwork_private.role_may(batchwork_private.role_oid(who), 'run', hit.path)
                then format('%s runs "%s"', batchwork_private.job_label(hit.job_id), hit.path)
                else format('job %s uses it', hit.job_id) end,
            (select name from batchwork_private.live_roles where id = hit.owner_id)),
            'An administrator can make the change. Or edit a copy.');
    end if;
end $$;

create or replace function batchwork_private.job_label(job_id bigint) returns text
language sql stable as $$
    select 'job ' || job_id
        || coalesce((select ' ("' || name || '")' from batchwork.scheduled_jobs where id = job_id), '')
$$;
