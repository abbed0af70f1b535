grant select, insert, update, delete on batchwork.calendars, batchwork.holidays to public;
grant execute on function batchwork_private.list_times to public;
