create or replace view batchwork.job_parameters with (security_invoker) as
select job.id as job_id, parameter.key as name, parameter.value
from batchwork.scheduled_jobs job, jsonb_each_text(job.params) parameter;
comment on view batchwork.job_parameters is
    'scheduled_jobs.params as rows. Takes INSERT, UPDATE and DELETE.';

create or replace function batchwork_private.write_job_parameter() returns trigger
language plpgsql as $$
declare
    job record;
    previous jsonb;
    value jsonb;
begin
    select params -> old.name into previous from batchwork.scheduled_jobs where id = old.job_id for no key update;
    if not found and tg_op <> 'INSERT' then  -- the caller only inspects it
        return null;
    end if;
    if (old.job_id, old.name) is distinct from (new.job_id, new.name) then
        update batchwork.scheduled_jobs set params = params - old.name where id = old.job_id;
    end if;
    if tg_op = 'DELETE' then
        return old;
    end if;

    select job_name, params into job from batchwork.scheduled_jobs where id = new.job_id for no key update;
    if not found then
        perform batchwork_private.fail('23503', pg_catalog.format('job %s does not exist', new.job_id));
    elsif new.name is null then
        perform batchwork_private.fail('23502', 'a parameter needs a name');
    elsif job.params ? new.name and (old.job_id, old.name) is distinct from (new.job_id, new.name) then
        perform batchwork_private.fail('23505',
            pg_catalog.format('job %s already has parameter "%s"', new.job_id, new.name), 'Update it.');
    end if;
    value := batchwork_private.parameter_value(new.value, (
        select type from batchwork.process_parameters where path = job.job_name and name = new.name));
    -- A number that is edited stays a number, and so on.
    if pg_catalog.jsonb_typeof(previous) not in ('string', 'null') then
        begin
            if pg_catalog.jsonb_typeof(new.value::jsonb) = pg_catalog.jsonb_typeof(previous) then
                value := new.value::jsonb;
            end if;
        exception when invalid_text_representation then
            null;
        end;
    end if;
    update batchwork.scheduled_jobs set params = params || pg_catalog.jsonb_build_object(new.name, value)
    where id = new.job_id;
    return new;
end $$;

create or replace trigger write_job_parameter instead of insert or update or delete
on batchwork.job_parameters
for each row execute function batchwork_private.write_job_parameter();

grant select, insert, update, delete on batchwork.job_parameters to public;
