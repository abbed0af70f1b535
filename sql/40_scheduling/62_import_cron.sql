-- Moves pg_cron's jobs over. All of it runs with the caller's rights, in pg_cron and here. pg_cron may
-- not be installed, so its objects are named in dynamic SQL.

create type batchwork_private.pg_cron_job as (
    id bigint, name text, schedule text, command text, host text, port integer, database text, owner text,
    active boolean
);

-- Null if the loaded pg_cron has no such setting: it then ignores a value in postgresql.conf.
create or replace function batchwork_private.pg_cron_setting(name text) returns text
language plpgsql stable as $$
begin
    -- pg_settings hides what the caller may not read, and this raises.
    perform current_setting('cron.' || name, true);
    return (select setting from pg_settings where pg_settings.name = 'cron.' || pg_cron_setting.name);
exception when insufficient_privilege then
    perform batchwork_private.fail('42501',
        format('permission denied: role "%s" may not read cron.%s, which decides how jobs run', current_user, name),
        'Import as a superuser, or as a member of pg_read_all_settings.');
    return null;
end $$;

-- A row of cron.job, or all of them.
create or replace function batchwork_private.pg_cron_jobs(only_id bigint default null)
returns setof batchwork_private.pg_cron_job
language plpgsql as $$
begin
    return query execute format(
        'select jobid, jobname::text collate "default", schedule, command, nodename, nodeport, database, username,
            active
        from %s where jobid = coalesce($1, jobid) order by jobid', to_regclass('cron.job')) using only_id;
end $$;

-- Raises if the job would do here what it does not do in pg_cron.
create or replace function batchwork_private.check_pg_cron_job(job batchwork_private.pg_cron_job) returns void
language plpgsql as $$
begin
    if job.database <> current_database() then
        perform batchwork_private.fail('BW002', format('it runs in database "%s"', job.database),
            'Install Batchwork there, call batchwork.schedule, and switch this job off.');
    end if;
    if job.port <> current_setting('port')::integer or job.host !~ '^(localhost|127[.]0[.]0[.]1|::1|/.*|)$' then
        if batchwork_private.pg_cron_setting('use_background_workers') = 'off' and (
            job.port <> current_setting('port')::integer or job.host <> batchwork_private.pg_cron_setting('host'))
        then
            perform batchwork_private.fail('BW002', format('it runs on the server %s:%s', job.host, job.port));
        end if;
    end if;
    if exists (select from pg_roles where rolname = job.owner and rolsuper) then
        if batchwork_private.pg_cron_setting('enable_superuser_jobs') = 'off' then
            perform batchwork_private.fail('42501', format(
                'pg_cron never runs it: "%s" is a superuser, and cron.enable_superuser_jobs is off', job.owner));
        end if;
    end if;
end $$;

create or replace function batchwork_private.switch_off_pg_cron_job(job batchwork_private.pg_cron_job) returns void
language plpgsql as $$
declare
    is_running boolean;
begin
    execute format('select exists (select from %s where jobid = $1 and status <> all($2))',
        to_regclass('cron.job_run_details'))
    into is_running using job.id, array['succeeded', 'failed'];
    if is_running then
        perform batchwork_private.fail('BW005', 'it is running, and pg_cron cancels a job that is switched off',
            'Import again when it has ended.');
    end if;
    -- alter_job refuses a superuser when cron.enable_superuser_jobs is off, and others all but their own jobs.
    if has_table_privilege('cron.job', 'update') then
        execute format('update %s set active = false where jobid = $1', to_regclass('cron.job')) using job.id;
    else
        execute format('select %s($1, active => false)', to_regproc('cron.alter_job')) using job.id;
    end if;
    -- The row is locked only now.
    if not exists (
        select from batchwork_private.pg_cron_jobs(job.id) latest
        where to_jsonb(latest) = to_jsonb(job) || '{"active": false}'
    ) then
        perform batchwork_private.fail('BW005', 'it was changed during the import', 'Import again.');
    end if;
end $$;

-- What a job's owner should know about its time zone here.
create or replace function batchwork_private.pg_cron_zone_notes(owner text, zone text, fixed_hours integer[])
returns text[]
language plpgsql stable as $$
declare
    -- pg_cron leaves a job's session the zone that its role gets at login.
    session_zone text := coalesce((
        select substr(setting, length('timezone=') + 1)
        from pg_db_role_setting, unnest(setconfig) setting
        where lower(setting collate "C") like 'timezone=%'
            and setrole in (0, (select oid from pg_roles where rolname = owner))
            and setdatabase in (0, (select oid from pg_database where datname = current_database()))
        order by setrole desc, setdatabase desc limit 1
    ), (select reset_val from pg_settings where name = 'TimeZone'));
    notes text[];
begin
    if exists (
        select from generate_series(now(), now() + interval '1 year', interval '1 week') instant
        where instant at time zone zone <> instant at time zone session_zone
    ) then
        notes := array[format('its session''s TimeZone, which current_date follows, is now %s and no longer %s',
            zone, session_zone)];
    end if;
    if exists (
        select from generate_series(date_trunc('hour', now(), zone), now() + interval '1 year', '1 hour') instant,
            timezone(zone, instant) wall, timezone(zone, instant - interval '1 hour') before
        where wall <> before + interval '1 hour'
            and date_part('hour', least(wall, before + interval '1 hour')) = any(fixed_hours)
    ) then
        notes := notes || 'when clocks change it fires once, where pg_cron skips it or runs it twice'::text;
    end if;
    return notes;
end $$;

create or replace function batchwork_private.move_pg_cron_job(
    job batchwork_private.pg_cron_job, new_repeat text, zone text, is_launching boolean,
    out outcome text, out job_id bigint, out notes text[]
)
language plpgsql as $$
declare
    new_name text := left(trim(regexp_replace(coalesce(job.name, 'cron'), '[/[:cntrl:]]', '-', 'g')), 50)
        || '_' || job.id;
    origin text := format('From pg_cron job %s', job.id);
    copy record;
begin
    -- The description finds a job that has been renamed since, and the name one with a new description.
    select moved.id, moved.job_name, moved.enabled, moved.description = origin as is_marked,
        process.body = job.command as is_same,
        moved.repeat = job.schedule and not batchwork_private.is_same_rule(moved.repeat, new_repeat, now())
            as is_misread
    into copy
    from batchwork.scheduled_jobs moved join batchwork.processes process on process.path = moved.job_name
    where moved.owner = job.owner and moved.repeat is not null and (moved.name = new_name or moved.description = origin)
    order by moved.enabled desc, moved.id limit 1;

    if (copy.is_marked or copy.is_same) and not job.active then
        select 'already moved', copy.id into outcome, job_id;
        if copy.is_misread then
            notes := array[format('its repeat was copied as written, but pg_cron read it as "%s"', new_repeat)];
        end if;
        return;
    elsif copy.is_same and copy.enabled then
        perform batchwork_private.switch_off_pg_cron_job(job);
        select 'already moved', copy.id, array['it was on in both schedulers, so pg_cron''s is switched off again']
        into outcome, job_id, notes;
        return;
    elsif copy.is_marked or copy.is_same then
        perform batchwork_private.fail('BW005',
            format('it was moved to "%s", which %s, and is on in pg_cron again', copy.job_name,
                case when copy.enabled then 'is enabled with another command' else 'is disabled' end),
            'To move it anew, delete that process and import again.');
    elsif exists (select from batchwork.processes where path = new_name) then
        perform batchwork_private.fail('BW002', format('there is already a process "%s"', new_name),
            'Rename that process, then import again.');
    end if;

    insert into batchwork.processes (path, body) values (new_name, job.command);
    if job.owner <> current_user::text then
        perform batchwork.permit(job.owner, new_name, 'run');
    end if;
    -- An interval fires at its start, and pg_cron may have run the job a moment ago.
    insert into batchwork.scheduled_jobs (
        job_name, name, description, owner, repeat, time_zone, enabled, on_missed, fired_at)
    values (new_name, new_name, origin, job.owner, new_repeat, zone, job.active and is_launching, 'skip',
        batchwork_private.clock() + case when new_repeat like '% seconds' then new_repeat::interval else '0' end)
    returning id into job_id;
    outcome := 'moved';
    if not job.active then
        notes := notes || 'it is disabled, as it was in pg_cron'::text;
        return;
    elsif not is_launching then
        notes := notes || 'it is disabled, because cron.launch_active_jobs is off'::text;
    end if;
    perform batchwork_private.switch_off_pg_cron_job(job);
end $$;

create or replace function batchwork.import_cron(dry_run boolean default false, time_zone text default null)
returns table (
    cron_id bigint, cron_name text, owner text, schedule text, outcome text, name text, repeat text, note text
)
language plpgsql set search_path = pg_catalog, pg_temp as $$
#variable_conflict use_column
declare
    release integer;
    zone text;
    both_days boolean;
    is_launching boolean;
    job batchwork_private.pg_cron_job;
    rule record;
    move record;
    moved_ids bigint[];
    problem text;
    hint text;
begin
    perform batchwork_private.require_admin(current_user, 'import pg_cron''s jobs');
    if dry_run is null then
        perform batchwork_private.fail('BW003', 'dry_run must be true or false');
    elsif not exists (select from pg_extension where extname = 'pg_cron') then
        perform batchwork_private.fail('BW001', format('pg_cron is not installed in database "%s"', current_database()),
            'Its jobs are in the database that cron.database_name names.');
    elsif row_security_active('cron.job') then
        raise warning 'pg_cron shows role "%" only its own jobs. A superuser can move the others.', current_user;
    end if;
    -- The loaded library's settings tell its release. The extension's version can lag behind it.
    zone := batchwork_private.pg_cron_setting('timezone');
    is_launching := batchwork_private.pg_cron_setting('launch_active_jobs')::boolean;
    release := case when is_launching is not null then 6 when zone is not null then 5 else 4 end;
    both_days := coalesce(batchwork_private.pg_cron_setting('match_dom_and_dow')::boolean, false);
    zone := batchwork_private.check_time_zone(coalesce(import_cron.time_zone, zone, 'GMT'));

    perform pg_advisory_xact_lock(hashtext('batchwork import_cron'), 0);
    -- pg_cron starts jobs as a minute begins. Keep clear of that, so that each firing has one scheduler.
    perform pg_sleep(seconds)
    from mod(61 - extract(second from batchwork_private.clock()), 60) seconds where seconds < 4 and not dry_run;

    for job in select * from batchwork_private.pg_cron_jobs() loop
        select job.id, job.name, job.owner, job.schedule, null, null
        into cron_id, cron_name, owner, schedule, name, repeat;
        begin
            rule := batchwork_private.read_pg_cron_schedule(job.schedule, release, both_days);
            repeat := rule.repeat;
            perform batchwork_private.check_pg_cron_job(job);
            move := batchwork_private.move_pg_cron_job(job, rule.repeat, zone, is_launching is not false);
            if move.outcome = 'moved' then
                move.notes := rule.notes || move.notes
                    || batchwork_private.pg_cron_zone_notes(job.owner, zone, rule.fixed_hours);
            end if;
            select move.outcome, job_name, repeat, nullif(array_to_string(move.notes, '; '), '')
            into outcome, name, repeat, note
            from batchwork.scheduled_jobs where id = move.job_id;
            if dry_run then
                raise sqlstate 'BWDRY';  -- undoes this block
            elsif outcome = 'moved' then
                moved_ids := moved_ids || move.job_id;
            end if;
        exception
            when sqlstate 'BWDRY' then
                null;
            when others then
                get stacked diagnostics problem = message_text, hint = pg_exception_hint;
                outcome := 'left';
                note := concat_ws('. ', problem, nullif(hint, ''));
        end;
        return next;
    end loop;

    -- Until the commit pg_cron still fires, so a time that came during a slow import was its own.
    update batchwork.scheduled_jobs set fired_at = batchwork_private.clock()
    where id = any(moved_ids) and next_at < batchwork_private.clock();
end $$;
comment on function batchwork.import_cron is
    'Moves pg_cron''s jobs over and switches them off there. A row for each: moved, already moved or left, and why.';

call batchwork_private.expose('pg_cron_setting', 'pg_cron_jobs', 'check_pg_cron_job', 'switch_off_pg_cron_job',
    'pg_cron_zone_notes', 'move_pg_cron_job');
