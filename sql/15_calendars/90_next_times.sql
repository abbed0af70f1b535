create or replace function batchwork_private.list_times(
    caller batchwork_private.caller, repeat text, start timestamptz, time_zone text, n integer,
    calendar text, on_holiday text
) returns setof timestamptz
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    rule jsonb;
    firing timestamptz;
begin
    if num_nulls(repeat, start, time_zone, n) > 0 then
        perform batchwork_private.fail('BW004', 'repeat, start, time_zone and n must not be null');
    elsif n not between 0 and 100000 then
        perform batchwork_private.fail('BW006', format('n must be 0 to 100000, not %s', n));
    elsif on_holiday is null or on_holiday not in ('skip', 'previous', 'next') then
        perform batchwork_private.fail(
            'BW004', format('on_holiday must be skip, previous or next, not "%s"', on_holiday));
    elsif calendar is not null and not (
        batchwork_private.is_user(caller)
        and exists (select from batchwork.calendars c where c.name = calendar)
    ) then
        perform batchwork_private.fail('BW001', format('there is no calendar "%s"', calendar));
    end if;
    rule := batchwork_private.compile_rule(
        repeat, start, batchwork_private.check_time_zone(time_zone));
    perform batchwork_private.require_working_day(rule, calendar, on_holiday);
    firing := (rule ->> 'anchor')::timestamptz;
    rule := batchwork_private.resolve_count(rule, date '9999-12-31', calendar, on_holiday);

    for i in 1 .. n loop
        firing := batchwork_private.next_time(rule, firing, calendar, on_holiday);
        exit when firing is null;
        return next firing;
        firing := firing + interval '1 microsecond';
    end loop;
end $$;

create or replace function batchwork.next_times(
    repeat text, start timestamptz, time_zone text, n integer,
    calendar text default null, on_holiday text default 'skip'
) returns setof timestamptz
language sql
begin atomic
    select batchwork_private.list_times(
        current_user, repeat, start, time_zone, n, calendar, on_holiday);
end;

comment on function batchwork.next_times is
    'The first n firings of a repeat rule that is anchored at start. Jobs fire by the same code.';

call batchwork_private.expose('list_times');
