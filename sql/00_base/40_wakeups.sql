-- Channels: 'batchwork_tick' wakes runners, 'batchwork_work' wakes their idle workers.
-- A transaction that notifies commits under a server-wide lock. So of the open transactions that
-- began in the same 20 ms only one does, and listeners look again shortly after each wake-up.
create or replace function batchwork_private.wake(channel text) returns void
language plpgsql as $$
begin
    if pg_try_advisory_xact_lock(
        hashtext(channel), ((date_part('epoch', now()) * 50)::bigint % 2147483647)::integer
    ) then
        perform pg_notify(channel, '');
    end if;
end $$;

create or replace function batchwork_private.wake_everyone() returns trigger
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    perform pg_notify('batchwork_tick', ''), pg_notify('batchwork_work', '');
    return null;
end $$;

create or replace trigger wake_everyone after update on batchwork.settings
for each statement execute function batchwork_private.wake_everyone();
