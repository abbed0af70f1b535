alter table batchwork.settings enable row level security;
drop policy if exists users_read on batchwork.settings;
create policy users_read on batchwork.settings for select
using ((select batchwork_private.is_user(current_user)));
drop policy if exists administrators_write on batchwork.settings;
create policy administrators_write on batchwork.settings for update
using ((select batchwork_private.is_admin(current_user)));

create or replace function batchwork_private.keep_settings() returns trigger
language plpgsql as $$
begin
    perform batchwork_private.fail('BW002', 'batchwork.settings always has one row',
        'Update a column to DEFAULT to reset it.');
    return null;
end $$;

create or replace trigger keep_settings before delete or truncate on batchwork.settings
for each statement execute function batchwork_private.keep_settings();

comment on table batchwork.settings is 'The one row of settings. Runners follow a change live.';
comment on column batchwork.settings.poll_interval is 'How often runners look for work unprompted.';
comment on column batchwork.settings.lease is 'How long a silent runner keeps its work.';
comment on column batchwork.settings.paused is
    'While true, no job fires and no step starts. A runner sets it in a copy of the database; false makes that live.';
comment on column batchwork.settings.keep_history is 'How long ended runs and spent jobs are kept.';
comment on column batchwork.settings.keep_audit is 'How long the rows of audit_log are kept.';
comment on column batchwork.settings.notify_to is 'Who hears of trouble that names no recipient.';

grant select, update on batchwork.settings to public;
