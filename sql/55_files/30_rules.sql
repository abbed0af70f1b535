-- Target applications, data rules and periods: administrators write them. Users read those of
-- the targets that they may read.

-- The table's name is kept with its schema, so that it means the same to every run's owner.
create or replace function batchwork_private.check_target_application() returns trigger
language plpgsql as $$
declare
    target regclass;
    missing text;
    indexing text;
begin
    if batchwork_private.in_maintenance() then
        return new;
    end if;
    target := pg_catalog.to_regclass(new.target_table);
    if not exists (select from pg_catalog.pg_class where oid = target and relkind in ('r', 'p')) then
        perform batchwork_private.fail('BW002', pg_catalog.format(
            'target application "%s": table "%s" does not exist', new.name, new.target_table));
    end if;
    select pg_catalog.string_agg(wanted, ', ') into missing
    from pg_catalog.unnest('{location,category,period,amount}'::text[]) wanted
    where not exists (select from pg_catalog.pg_attribute where attrelid = target and attname = wanted);
    if missing is not null then
        perform batchwork_private.fail('BW002', pg_catalog.format(
            'target application "%s": table %s has no column %s', new.name, target, missing));
    end if;
    if not exists (
        select from pg_catalog.pg_index
        join pg_catalog.pg_attribute on (attrelid, attnum) = (indrelid, indkey[0])
        where indrelid = target and attname in ('location', 'category', 'period')
    ) then
        indexing := pg_catalog.format('create index on %s (location, category, period)', target);
        begin
            execute indexing;
            raise notice 'indexed table %, so that a load reads only its own point of view', target;
        exception when insufficient_privilege or object_in_use then
            raise warning 'every load will scan all of table %', target
                using hint = pg_catalog.format('To avoid that, as its owner: %s;', indexing);
        end;
    end if;
    new.target_table := batchwork_private.qualified_name(target);
    return new;
end $$;

create or replace trigger check_target before insert or update of target_table
on batchwork.target_applications
for each row execute function batchwork_private.check_target_application();

create or replace function batchwork_private.check_period_mapping() returns trigger
language plpgsql as $$
begin
    if batchwork_private.in_maintenance() then
        return new;
    elsif (select auto_created from batchwork.data_rules where name = new.rule) then
        perform batchwork_private.fail('BW002',
            pg_catalog.format('data rule "%s" is auto-created, so it takes no period mappings', new.rule),
            'Define a rule of your own.');
    elsif batchwork_private.read_period(new.period) is null then
        perform batchwork_private.fail('BW002',
            pg_catalog.format('data rule "%s": "%s" is not a period', new.rule, new.period),
            'Give a month such as Jan-2004, or a name from batchwork.periods.');
    end if;
    return new;
end $$;

create or replace trigger check_mapping before insert or update on batchwork.period_mappings
for each row execute function batchwork_private.check_period_mapping();

create or replace function batchwork_private.mappings_for(application text, of_location text)
returns setof batchwork.member_mappings
language sql stable as $$
    select * from batchwork.member_mappings
    where target_application = application and (location is null or lower(location) = lower(of_location))
$$;

-- Rules and staged figures are for those who may read all of the target table.
create or replace function batchwork_private.readable_applications(who batchwork_private.caller)
returns text[]
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
begin
    if batchwork_private.is_admin(who) then
        return array(select name from batchwork.target_applications);
    end if;
    return array(
        select name from batchwork.target_applications
        join pg_class target on batchwork_private.qualified_name(target.oid) = target_table
        where target.relkind in ('r', 'p') and batchwork_private.is_user(who)
            and has_schema_privilege(who, target.relnamespace, 'usage')
            and has_table_privilege(who, target.oid, 'select') and not target.relrowsecurity
    );
end $$;

do $$
declare
    applications constant text := '(select batchwork_private.readable_applications(current_user))::text[]';
    name text;
    is_shown text;
begin
    for name, is_shown in values
        ('target_applications', format('name = any(%s)', applications)),
        ('data_rules', format('target_application = any(%s)', applications)),
        ('member_mappings', format('target_application = any(%s)', applications)),
        ('period_mappings', 'rule in (select name from batchwork.data_rules)'),
        ('periods', '(select batchwork_private.is_user(current_user))')
    loop
        execute format($sql$
            alter table batchwork.%1$I enable row level security;
            drop policy if exists users_read on batchwork.%1$I;
            create policy users_read on batchwork.%1$I for select using (%2$s);
            drop policy if exists administrators_write on batchwork.%1$I;
            create policy administrators_write on batchwork.%1$I
            using ((select batchwork_private.is_admin(current_user)))
        $sql$, name, is_shown);
    end loop;
end $$;

comment on table batchwork.target_applications is 'The tables that open batches load.';
comment on column batchwork.target_applications.target_table is
    'A table with location, category, period, amount and any dimension columns.';
comment on column batchwork.target_applications.open_batches is 'While false, it takes no files.';
comment on table batchwork.periods is 'A fiscal calendar: names for periods, beside the months.';
comment on column batchwork.periods.starts_on is 'The date that the target table''s period gets.';
comment on table batchwork.data_rules is
    'Gives files a location and a category, and says how they are written.';
comment on column batchwork.data_rules.file_name is 'A note of the usual source. Loading does not use it.';
comment on column batchwork.data_rules.mode is
    'The method for a name that has none: replace (RR), append (AR) or accumulate (AA).';
comment on column batchwork.data_rules.decimal_mark is 'A point or a comma. Null: the file must show it.';
comment on column batchwork.data_rules.date_order is 'dmy, mdy or ymd, for dimensions that are dates.';
comment on column batchwork.data_rules.encoding is 'Of text files. Null: UTF-8.';
comment on column batchwork.data_rules.sheet is 'Of workbooks. Null: the one with the header.';
comment on column batchwork.data_rules.header is 'Whether files have one. Null: each file shows it.';
comment on column batchwork.data_rules.total_rows is 'refuse, skip or load. Null: a total that adds up is passed over.';
comment on column batchwork.data_rules.ignore_columns is 'Headers of columns to pass over.';
comment on column batchwork.data_rules.auto_created is 'Made by auto_create_rule.';
comment on column batchwork.data_rules.delimiter is 'Any one character. Null: each file shows it.';
comment on column batchwork.data_rules.columns is
    'An object: a column of the target, or debit, credit or sign, to its header or its place from 1.';
comment on column batchwork.data_rules.header_line is 'The line of the header. Null: each file shows it.';
comment on column batchwork.data_rules.footer_lines is 'How many last lines to pass over.';
comment on column batchwork.data_rules.skip_rows is 'Patterns with * and ?, for the labels of rows to pass over.';
comment on column batchwork.data_rules.fixed_width is 'The widths of the columns, for text without a delimiter.';
comment on column batchwork.data_rules.must_balance is 'Refuses a file whose amounts do not sum to zero in a period.';
comment on column batchwork.data_rules.round is 'Rounds amounts with more decimals than the target keeps.';
comment on table batchwork.period_mappings is
    'The period of each amount column, for a rule whose periods are not consecutive.';
comment on column batchwork.period_mappings.amount_column is
    'The column''s header, or its place among the amount columns, from 1.';
comment on column batchwork.period_mappings.period is 'A month, a name from periods, or a first day.';

grant select, insert, update, delete on batchwork.target_applications, batchwork.data_rules, batchwork.periods,
    batchwork.period_mappings, batchwork.member_mappings to public;
call batchwork_private.expose('readable_applications');
