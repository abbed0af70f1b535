-- Sets of small numbers (seconds, hours, days of a month) are bits of a bigint, so that a whole
-- month is matched in a few operations. The one-line functions here are inlined by the planner.

-- Bits `low` to `high`, of 0 to 61.
create or replace function batchwork_private.bits(low integer, high integer) returns bigint
language sql immutable parallel safe
return (2::bigint << high) - (1::bigint << low);

-- The lowest set bit that is `low` or higher, or null.
create or replace function batchwork_private.first_bit(mask bigint, low integer) returns integer
language sql immutable parallel safe
return low - 1 + nullif(bit_count(((mask >> low) # ((mask >> low) - 1))::bit(64)), 64)::integer;

-- The highest set bit, or null.
create or replace function batchwork_private.last_bit(mask bigint) returns integer
language sql immutable parallel safe
return 64 - nullif(position(b'1' in mask::bit(64)), 0);

create or replace function batchwork_private.count_bits(mask bigint) returns integer
language sql immutable parallel safe
return bit_count(mask::bit(64))::integer;

-- The set bit that has `below` set bits under it.
create or replace function batchwork_private.nth_bit(mask bigint, below integer) returns integer
language plpgsql immutable parallel safe as $$
begin
    while below > 0 loop
        mask := mask & (mask - 1);
        below := below - 1;
    end loop;
    return batchwork_private.first_bit(mask, 0);
end $$;

-- The remainder that is never negative.
create or replace function batchwork_private.modulo(number bigint, divisor bigint) returns bigint
language sql immutable parallel safe
return (number % divisor + divisor) % divisor;

-- Monday is 0.
create or replace function batchwork_private.weekday(day date) returns integer
language sql immutable parallel safe
return date_part('isodow', day::timestamp)::integer - 1;

create or replace function batchwork_private.weekday_on_or_before(day date, weekday integer)
returns date
language sql immutable parallel safe
return day - (batchwork_private.weekday(day) - weekday + 7) % 7;

-- Spreads a set of weekdays over the month that starts on `month`. Bit 0 is the 1st.
create or replace function batchwork_private.spread_weekdays(weekdays bigint, month date)
returns bigint
language sql immutable parallel safe
return (weekdays * x'810204081'::bigint) >> batchwork_private.weekday(month);

-- The days of a month among the `width` days from `start`, which counts from 0 and may lie outside.
create or replace function batchwork_private.day_span(start integer, width integer) returns bigint
language sql immutable parallel safe
return case
    when start > 30 or start + width <= 0 then 0
    else batchwork_private.bits(greatest(start, 0), least(start + width - 1, 30))
end;

create or replace function batchwork_private.month_start(day date) returns date
language sql immutable parallel safe
return date_trunc('month', day::timestamp)::date;

create or replace function batchwork_private.month_length(month date) returns integer
language sql immutable parallel safe
return (month + interval '1 month')::date - month;

create or replace function batchwork_private.month_number(day date) returns integer
language sql immutable parallel safe
return (date_part('year', day::timestamp) * 12 + date_part('month', day::timestamp))::integer - 1;
