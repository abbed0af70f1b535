-- Where a rule's occurrences go when its time zone is changed.

-- How far they move on the wall clock. A time of day that the rule names stays, and what comes from
-- the anchor (the time, the minutes, perhaps the day) changes as the anchor's reading does.
-- Null if they stay at their instants, or the rules have nothing in common.
create or replace function batchwork_private.wall_shift(
    old_rule jsonb, new_rule jsonb, nearby timestamptz, calendar text
) returns interval
language plpgsql stable as $$
declare
    bounds constant text[] := array['count', 'since', 'until'];
    old_zone text := old_rule ->> 'zone';
    new_zone text := new_rule ->> 'zone';
    anchor timestamptz := (old_rule ->> 'anchor')::timestamptz;
    change integer := date_part('epoch', (anchor at time zone new_zone) - (anchor at time zone old_zone));
    sample timestamp;
    seconds integer;
begin
    if (old_zone <> new_zone and old_rule -> 'elapsed' = 'false') is not true then
        return null;
    end if;
    sample := batchwork_private.next_occurrence(old_rule - bounds, greatest(nearby, anchor),
        batchwork_private.horizon(nearby), calendar, false) at time zone old_zone;
    foreach seconds in array array[
        0, change, change - 86400, change + 86400, change % 3600, change % 3600 - 3600, change % 3600 + 3600
    ] loop
        if batchwork_private.occurs_at(new_rule - bounds,
            batchwork_private.to_instant(sample + make_interval(secs => seconds), new_zone), calendar, 'next')
        then
            return make_interval(secs => seconds);
        end if;
    end loop;
    return null;
end $$;

create or replace function batchwork_private.shift_instant(
    instant timestamptz, old_zone text, new_zone text, shift interval
) returns timestamptz
language sql immutable parallel safe
return batchwork_private.to_instant((instant at time zone old_zone) + shift, new_zone);

create or replace function batchwork_private.shift_instants(
    instants tstzmultirange, old_zone text, new_zone text, shift interval
) returns tstzmultirange
language sql immutable parallel safe as $$
    select coalesce(range_agg(tstzrange(since, until,
        case when lower_inc(span) then '[' else '(' end || case when upper_inc(span) then ']' else ')' end)), '{}')
    from unnest(instants) span,
        batchwork_private.shift_instant(lower(span), old_zone, new_zone, shift) since,
        batchwork_private.shift_instant(upper(span), old_zone, new_zone, shift) until
    where (since > until) is not true
$$;

-- The rule's occurrences among a few hours of instants. Of a rule that has very many, the rest of
-- the instants stand for the later ones.
create or replace function batchwork_private.occurrences_among(
    rule jsonb, instants tstzmultirange, calendar text
) returns tstzmultirange
language plpgsql stable as $$
declare
    occurrence timestamptz := lower(instants) - interval '1 microsecond';
    listed tstzmultirange := tstzmultirange();
begin
    for i in 1 .. 200 loop
        occurrence := batchwork_private.next_occurrence(rule, occurrence + interval '1 microsecond',
            (upper(instants) at time zone (rule ->> 'zone'))::date, calendar, false);
        if (occurrence <= upper(instants)) is not true then
            return listed * instants;
        end if;
        listed := listed + batchwork_private.only_instant(occurrence);
    end loop;
    return (listed + batchwork_private.instants_between(occurrence, null)) * instants;
end $$;
