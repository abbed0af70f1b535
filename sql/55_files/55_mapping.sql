-- Turning each entity's own codes into the group's.

create or replace function batchwork_private.range_bounds(source text) returns text[]
language sql immutable
return regexp_match(source, '^([^*?]+?)\s*\.\.\s*([^*?.][^*?]*)$');

create or replace function batchwork_private.as_number(code text) returns numeric
language sql immutable
return case when code ~ '^[0-9]+(\.[0-9]+)?$' then code::numeric end;

create or replace function batchwork_private.check_member_mapping() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    names text[] := array(
        select dimension.name from batchwork.target_applications application,
            batchwork_private.dimension_columns(to_regclass(target_table)) dimension
        where application.name = new.target_application);
    bounds text[] := batchwork_private.range_bounds(new.source);
begin
    new.dimension := coalesce((
        select name from unnest(names) name where lower(name) = lower(new.dimension)
        order by name = new.dimension desc limit 1), new.dimension);
    if new.dimension <> all(names) and names <> '{}' then
        perform batchwork_private.fail('BW002',
            format('target application "%s" has no dimension "%s"', new.target_application, new.dimension),
            'Its dimensions are: ' || array_to_string(names, ', '));
    elsif coalesce(batchwork_private.as_number(bounds[1]) > batchwork_private.as_number(bounds[2]),
        bounds[1] > bounds[2] collate "C")
    then
        perform batchwork_private.fail('BW002', format('the range "%s" ends before it starts', new.source));
    end if;
    return new;
end $$;

-- Row security refuses anyone else, who must not hear of the dimensions first.
create or replace trigger check_mapping before insert or update on batchwork.member_mappings
for each row when (batchwork_private.is_admin(current_user))
execute function batchwork_private.check_member_mapping();

-- What each code of a dimension becomes. A location's own mappings come first, then a value before a range
-- before a pattern, and the narrower before the wider. An empty cell is the code ''.
create or replace function batchwork_private.map_codes(of_location text, of_dimension text, codes text[])
returns table (code text, target text, sign integer, is_ignored boolean, problem text)
language sql stable security definer set search_path = pg_catalog, pg_temp set jit = off as $$
    with mapping as materialized (
        select source, target, flip_sign, ignore, location is null as is_general,
            bounds[1] collate "C" as first, bounds[2] collate "C" as last,
            low, high, low + high is not null as is_numeric,
            case when source ~ '[*?]' then translate(regexp_replace(source, '[\\%_]', '\\\&', 'g'), '*?', '%_') end
                collate "C" as pattern
        from batchwork_private.mappings_for((batchwork_private.current_application()).name, of_location),
            batchwork_private.range_bounds(source) bounds,
            batchwork_private.as_number(bounds[1]) low, batchwork_private.as_number(bounds[2]) high
        where dimension = of_dimension
    ), given as materialized (
        select code, batchwork_private.as_number(code) as number from unnest(codes) code
    ), by_value as materialized (
        select code, mapping.*, 1 as form, 0 as width from given join mapping on source = code
    ), rest as materialized (
        select * from given where not exists (
            select from by_value where code = given.code and (not is_general or not exists (
                select from mapping where not is_general and coalesce(first, pattern) is not null)))
    ), matched as (
        table by_value
        union all
        select code, mapping.*, 2, high - low
        from rest join (select * from mapping where is_numeric) mapping on number between low and high
        union all
        select code, mapping.*, 2, null
        from rest join (select * from mapping where first is not null and not is_numeric) mapping
            on code between first and last
        union all
        select code, mapping.*, 3, -length(replace(source, '*', '')) - length(translate(source, '*?', '')) / 1000.0
        from rest join (select * from mapping where pattern is not null) mapping on code like pattern
    ), best as (
        select code, min(coalesce(target, code)) as target, bool_or(flip_sign) as flips, bool_or(ignore) as ignores,
            count(distinct (case when not ignore then coalesce(target, code) end, flip_sign and not ignore))
                as outcomes,
            string_agg(source, '" and "' order by source) as sources
        from (
            select *, rank() over (partition by code order by is_general, form, width,
                case when not is_numeric then first end desc) as place
            from matched) ranked
        where place = 1 group by code
    )
    select code, nullif(target, ''), case when flips then -1 else 1 end, ignores, case
        when outcomes is null then 'has no mapping'
        when outcomes > 1 then format('fits "%s" equally well', sources) end
    from given left join best using (code)
$$;

-- Fills pg_temp.batchwork_codes_<slot> for a dimension, with targets of the dimension's own type.
create or replace function batchwork_private.find_codes(plan jsonb, dimension text, slot text) returns void
language plpgsql as $$
begin
    execute format($sql$
        drop table if exists pg_temp.%1$I;
        create temp table %1$I on commit drop as
        select code, sign, is_ignored, problem,
            (jsonb_populate_record(null::pg_temp.batchwork_rows, jsonb_build_object(%2$L, target))).%2$I as target
        from (
            select code, sign, is_ignored, problem,
                case when problem is null and not is_ignored then target end as target
            from batchwork_private.map_codes(%3$L, %4$L,
                array(select distinct coalesce(%5$I, '') from pg_temp.batchwork_rows))) found;
        analyze pg_temp.%1$I $sql$,
        'batchwork_codes_' || slot, slot, plan ->> 'location', dimension, 'source_' || slot);
end $$;

-- Fills pg_temp.batchwork_mapped from the waiting rows, and lists those that a mapping ignores. Returns the
-- codes that it cannot map, each with its first line. A row that is ignored needs no other mapping.
create or replace function batchwork_private.map_rows(target regclass, plan jsonb, amount_periods date[])
returns table (line integer, dimension text, code text, problem text)
language plpgsql set jit = off set client_min_messages = warning as $$
declare
    mapped record;
    joined text := 'pg_temp.batchwork_rows';
    ignored text := 'false';
    factor text := '1';
    has_problems boolean := false;
    has_ignored boolean := false;
begin
    for mapped in select * from batchwork_private.dimension_columns(target) where plan -> 'mapped' ? name loop
        perform batchwork_private.find_codes(plan, mapped.name, mapped.slot);
        joined := joined || format(' join pg_temp.%I %2$I on %2$I.code = coalesce(%3$I, %4$L)',
            'batchwork_codes_' || mapped.slot, mapped.slot || '_to', 'source_' || mapped.slot, '');
        ignored := ignored || format(' or %I.is_ignored is true', mapped.slot || '_to');
        factor := factor || format(' * %I.sign', mapped.slot || '_to');
        execute format('select bool_or(problem is not null) or $1, bool_or(is_ignored) or $2 from pg_temp.%I',
            'batchwork_codes_' || mapped.slot) into has_problems, has_ignored using has_problems, has_ignored;
    end loop;
    for mapped in
        select * from batchwork_private.dimension_columns(target) where plan -> 'mapped' ? name and has_problems
    loop
        return query execute format(
            'select min(line), %1$L::text, %2$I.code, %2$I.problem from %3$s
             where %2$I.problem is not null and not (%4$s) group by 3, 4 order by 1',
            mapped.name, mapped.slot || '_to', joined, ignored);
    end loop;
    if has_ignored then
        execute format(
            'select count(batchwork_private.record_skips($1, lines, reasons, texts)) from (
                 select array_agg(line order by line), array_agg(text %L),
                     array_agg(concat_ws(%L, %s %s) order by line)
                 from %s where %s group by line / 10000) skips (lines, reasons, texts)',
            'a member mapping ignores it', ',',
                batchwork_private.for_dimensions(target, '%2$I, ', plan, 'source_%2$s, '),
            batchwork_private.for_amounts(amount_periods, '%1$I'), joined, ignored)
        using plan ->> 'file';
    end if;
    execute format(
        'drop table if exists pg_temp.batchwork_mapped;
         create temp table batchwork_mapped on commit drop as select %s %s, period, line %s from %s where not (%s)',
        batchwork_private.for_dimensions(target, '%2$I, ', plan, '%2$s_to.target as %2$I, source_%2$s, '),
        batchwork_private.for_amounts(amount_periods, '%1$I * ' || factor || ' as %1$I'),
        (select string_agg(', ' || quote_ident(name), '') from jsonb_object_keys(plan -> 'others') name),
        joined, ignored);
end $$;

comment on table batchwork.member_mappings is
    'Turns the codes in ledger files into the target''s. Once a dimension has a mapping, every code needs one.';
comment on column batchwork.member_mappings.location is 'Null for all locations. A location''s own rows win.';
comment on column batchwork.member_mappings.dimension is 'A column of the target table.';
comment on column batchwork.member_mappings.source is
    'A value, a range such as 4000..4999, or a pattern with * and ?. They win in that order.';
comment on column batchwork.member_mappings.target is 'Null keeps the code as it is.';
comment on column batchwork.member_mappings.flip_sign is 'Negates the amounts.';
comment on column batchwork.member_mappings.ignore is 'Passes the rows over, and lists them in skipped_rows.';

call batchwork_private.expose('map_codes', 'find_codes', 'map_rows');
