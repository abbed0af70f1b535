-- The one-line form: a process and its job under one name.

-- Whether two texts spell one rule, as "daily" and "1 day" do.
create or replace function batchwork_private.is_same_rule(one text, other text, anchor timestamptz)
returns boolean
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    return batchwork_private.compile_rule(one, anchor, 'UTC') - 'repeat'
        = batchwork_private.compile_rule(other, anchor, 'UTC') - 'repeat';
exception when sqlstate 'BW004' then
    return one = other;
end $$;

call batchwork_private.expose('is_same_rule');

create or replace function batchwork.schedule(
    name text, repeat text, sql text,
    time_zone text default null, owner text default null, enabled boolean default true,
    on_missed text default 'once'
) returns bigint
language plpgsql as $$
#variable_conflict use_column
declare
    job_owner text := coalesce(schedule.owner, current_user::text);
    job_id bigint;
begin
    if schedule.name is null or schedule.repeat is null or schedule.sql is null then
        perform batchwork_private.fail('BW004', 'schedule needs a name, a repeat and the SQL to run');
    end if;
    perform batchwork_private.fail('BW002',
        pg_catalog.format('"%s" is already scheduled for role "%s"', name, owner),
        'Choose another name, or unschedule it first.')
    from batchwork.scheduled_jobs
    where name = schedule.name and job_name = schedule.name and owner <> job_owner;

    insert into batchwork.processes as process (path, body) values (schedule.name, schedule.sql)
    on conflict (path) do update set body = excluded.body
    where process.kind = 'sql' and process.items is null;
    if not found then
        perform batchwork_private.fail('BW002',
            pg_catalog.format('"%s" is a process that schedule would not have made', schedule.name),
            'Choose another name, or insert into scheduled_jobs to schedule that process.');
    end if;
    if job_owner <> current_user::text and batchwork_private.is_admin(current_user) and not exists (
        select from batchwork.permissions where role = job_owner and path = schedule.name
    ) then
        perform batchwork.permit(job_owner, schedule.name, 'run');
    end if;

    insert into batchwork.scheduled_jobs as job (job_name, name, repeat, time_zone, owner, enabled, on_missed)
    values (schedule.name, schedule.name, schedule.repeat,
        coalesce(schedule.time_zone, (
            select time_zone from batchwork.scheduled_jobs where owner = job_owner and name = schedule.name
        ), pg_catalog.current_setting('TimeZone')),
        job_owner, schedule.enabled, schedule.on_missed)
    on conflict (owner, name) do update
    set (job_name, repeat, time_zone, enabled, on_missed) = (
            excluded.job_name, excluded.repeat, excluded.time_zone, excluded.enabled, excluded.on_missed),
        fired_at = case when batchwork_private.is_same_rule(job.repeat, excluded.repeat, job.fired_at)
            then job.fired_at else excluded.fired_at end
    returning id into job_id;
    return job_id;
end $$;
comment on function batchwork.schedule is
    'Makes or replaces a SQL process and its recurring job. Returns the job''s id.';

create or replace function batchwork.unschedule(name text) returns boolean
language plpgsql as $$
#variable_conflict use_column
declare
    job record;
begin
    select id, job_name, owner, pg_catalog.count(*) over () as namesakes into job
    from batchwork.scheduled_jobs where name = unschedule.name and batchwork_private.is_own_job(owner)
    order by owner = current_user::text desc limit 1;
    if not found then
        perform batchwork_private.fail('BW001', pg_catalog.format('no job is named "%s"', unschedule.name));
    elsif job.namesakes > 1 and job.owner <> current_user::text then
        perform batchwork_private.fail('BW002',
            pg_catalog.format('several roles have a job named "%s"', unschedule.name),
            'Delete the one that you mean from scheduled_jobs.');
    end if;
    delete from batchwork.scheduled_jobs where id = job.id;
    delete from batchwork.processes
    where path = unschedule.name and path = job.job_name and kind = 'sql' and items is null
        and not exists (
            select from batchwork.scheduled_jobs
            where job_name = job.job_name and (next_at is not null or repeat is not null));
    return true;
end $$;
comment on function batchwork.unschedule is 'Removes the job and the process that schedule made.';
