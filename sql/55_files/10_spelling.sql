-- Dates and periods as people write them. Each function gives null for what it cannot read.

create or replace function batchwork_private.full_year(digits text) returns integer
language sql immutable parallel safe
return digits::integer
    + case when length(digits) > 2 then 0 when digits::integer < 70 then 2000 else 1900 end;

-- Puts 31/01/2024 in ISO order. What does not depend on DateStyle is left for the column's own
-- type to read, except words such as `now`, and a bare number, which may be a count of days.
create or replace function batchwork_private.read_date(cell text, date_order text) returns text
language plpgsql immutable strict parallel safe as $$
declare
    -- 19 and 20 are no months, so 31012027 cannot start with its year.
    parts text[] := coalesce(
        regexp_match(cell, '^([0-9]{1,2})[-/. ]+([0-9]{1,2})[-/. ]+([0-9]{4}|[0-9]{1,2})((?:[ ,T].*)?)$'),
        regexp_match(cell, '^([0-9]{2})([0-9]{2})((?:19|20)[0-9]{2})()$'));
    day integer := parts[strpos(date_order, 'd')]::integer;
    month integer := parts[strpos(date_order, 'm')]::integer;
    year text := parts[strpos(date_order, 'y')];
begin
    if parts is null then
        return case
            when cell ~* '^([12][0-9]{7}|-?infinity)$' then cell
            when cell !~ '^[0-9]+(\.[0-9]*)?$|^[^0-9]*$|(^|[^0-9:])[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]'
                then cell
        end;
    elsif month between 1 and 12 and day between 1 and 31 and length(year) > 1 then
        return format('%s-%s-%s%s', batchwork_private.full_year(year),
            to_char(month, 'FM00'), to_char(day, 'FM00'), parts[4]);
    end if;
    return null;
end $$;

-- Jan-2004, JAN-04, January 2004, 2004-01, 01/2004, 200401, or the date of a month's first or last day.
create or replace function batchwork_private.read_month(label text) returns date
language plpgsql immutable strict parallel safe as $$
declare
    months constant text[] := '{january,february,march,april,may,june,july,august,september,
        october,november,december}'::text[];
    spelling text collate "C" := translate(lower(btrim(label) collate "C"), '_', '-');
    parts text[];
    month integer;
    first_day date;
begin
    -- Each of these becomes year, month and day.
    spelling := regexp_replace(spelling, '[ t]00:00(:00(\.0+)?)?$', '');
    spelling := regexp_replace(spelling, '^((?:19|20)[0-9]{2})([01][0-9])$', '\1-\2');
    spelling := regexp_replace(spelling,
        '^([0-9]{1,2})[-./ ]+([a-z]{3,9})[-./ ]+([12][0-9]{3})$', '\3-\2-\1');
    spelling := regexp_replace(spelling, '^([a-z]{3,9})\.? ([0-9]{1,2}),? ([12][0-9]{3})$', '\3-\1-\2');
    if spelling ~ '^[0-9]{1,2}[-./ ][a-z]{3,9}[-./ ][0-9]{2}$' then
        spelling := batchwork_private.full_year(right(spelling, 2))
            || regexp_replace(spelling, '^([0-9]+).([a-z]+).*', '-\2-\1');
    end if;
    parts := coalesce(
        regexp_match(spelling, '^([a-z]{3,9})[-./ '']*([12][0-9]{3}|[0-9]{2})$'),
        regexp_match(spelling, '^([0-9]{1,2})[-./ ]([12][0-9]{3})$'));
    if parts is null then
        select array[part[2], part[1], part[3]] into parts
        from regexp_match(spelling,
            '^([12][0-9]{3})[-./ ]([0-9]{1,2}|[a-z]{3,9})(?:[-./]([0-9]{1,2}))?$') part;
    end if;
    month := case
        when parts[1] ~ '^[0-9]' then parts[1]::integer
        else (select number from unnest(months) with ordinality known (name, number)
              where name ^@ parts[1])
    end;
    if month between 1 and 12 then
        first_day := make_date(batchwork_private.full_year(parts[2]), month, 1);
        if coalesce(parts[3]::integer, 1)
            in (1, extract(day from first_day + interval '1 month - 1 day'))
        then
            return first_day;
        end if;
    elsif spelling ~ '^[0-9]{1,2}([-./][0-9]{1,2}[-./][12][0-9]{3}|[./][0-9]{1,2}[./][0-9]{2})$' then
        -- At most one order makes it the first or last day of a month.
        return coalesce(
            batchwork_private.read_month(batchwork_private.read_date(spelling, 'dmy')),
            batchwork_private.read_month(batchwork_private.read_date(spelling, 'mdy')));
    end if;
    return null;
end $$;

-- The first day of a period. The fiscal calendar comes before the months.
create or replace function batchwork_private.read_period(label text) returns date
language plpgsql stable strict as $$
begin
    return coalesce(
        (select starts_on from batchwork.periods where lower(name) = lower(btrim(label))),
        (select min(starts_on) from batchwork.periods
         where label ~ '^[0-9]{4}-..-..$' and to_char(starts_on, 'YYYY-MM-DD') = label),
        batchwork_private.read_month(label));
end $$;

-- The periods from one label to another, both included. Null if they are of different calendars.
create or replace function batchwork_private.period_range(first_label text, last_label text)
returns date[]
language plpgsql stable as $$
declare
    first_day date := batchwork_private.read_period(first_label);
    last_day date := batchwork_private.read_period(last_label);
begin
    if (select bool_and(exists (select from batchwork.periods where lower(name) = lower(label)))
        from unnest(array[first_label, last_label]) label)
    then
        return array(
            select distinct starts_on from batchwork.periods
            where starts_on between first_day and last_day order by 1);
    elsif first_day = batchwork_private.read_month(first_label)
        and last_day = batchwork_private.read_month(last_label)
    then
        return array(
            select generate_series(first_day::timestamp, last_day::timestamp, '1 month')::date);
    end if;
    return null;
end $$;

call batchwork_private.expose('full_year', 'read_date', 'read_month', 'read_period');
