-- What the caller may run, and the categories that lead there, numbered in tree order.
create or replace function batchwork_private.menu_for(who batchwork_private.caller)
returns table (
    place bigint, path text, depth integer, kind text, description text, short_description text,
    translations jsonb, enabled boolean, approved boolean
)
language plpgsql stable security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    granted text[] := batchwork_private.branches(who, 'run', false);
    excluded text[] := batchwork_private.branches(who, 'run', true);
    -- Every branch that holds a grant, at any depth.
    on_the_way text[] := array(
        select distinct array_to_string(names[:level], '/') || '/'
        from unnest(granted) branch, string_to_array(branch, '/') names,
            generate_series(2, cardinality(names) - 1) level
        where not branch collate "C" ^@ any(excluded));
begin
    return query
    with recursive tree as (
        select top.id, top.path, top.kind, array[top.position, top.id] as sort_key, top.description,
            top.short_description, top.translations, top.enabled, top.editors
        from batchwork.processes top where top.parent_id is null
        union all
        select child.id, child.path, child.kind, tree.sort_key || array[child.position, child.id],
            child.description, child.short_description, child.translations, child.enabled, child.editors
        from tree, lateral (select * from batchwork.processes where parent_id = tree.id offset 0) child
        where tree.kind in ('category', 'group') and (
            batchwork_private.covers(tree.path, granted, excluded)
            or batchwork_private.branch(tree.path) = any(on_the_way))
    )
    select row_number() over (order by tree.sort_key), tree.path collate "default",
        cardinality(tree.sort_key) / 2 - 1, tree.kind, tree.description, tree.short_description,
        tree.translations, tree.enabled, tree.editors = '{}'
    from tree
    where batchwork_private.covers(tree.path, granted, excluded)
        or tree.kind = 'category' and batchwork_private.branch(tree.path) = any(on_the_way)
    order by 1;
end $$;

create or replace view batchwork.menu with (security_invoker) as
select path, split_part(path, '/', -1) as name, depth, kind, description, short_description,
    translations -> 'fr' ->> 'description' as description_fr,
    translations -> 'fr' ->> 'short_description' as short_description_fr,
    translations, enabled,
    path collate "C" in (select job_name from batchwork.scheduled_jobs where next_at is not null) as scheduled,
    approved, place
from batchwork_private.menu_for(current_user)
order by place;
comment on view batchwork.menu is 'What the caller may run, and the categories that lead there, in tree order.';
comment on column batchwork.menu.depth is '0 at the top of the tree.';
comment on column batchwork.menu.scheduled is 'Whether a job that the caller can see is still to fire.';
comment on column batchwork.menu.approved is 'False while an editor''s change awaits batchwork.approve.';
comment on column batchwork.menu.place is 'Sorts the rows in tree order.';
comment on column batchwork.menu.description_fr is 'From translations, as is short_description_fr.';

create or replace function batchwork.search_menu(search text default '', lang text default 'en')
returns table (
    path text, name text, depth integer, kind text, description text, short_description text,
    enabled boolean, scheduled boolean, approved boolean, place bigint
)
language sql stable set jit = off as $$
    with menu as materialized (
        select path, name, depth, kind,
            coalesce(translations -> lower(lang) ->> 'description', description) as description,
            coalesce(translations -> lower(lang) ->> 'short_description', short_description) as short_description,
            enabled, scheduled, approved, place
        from batchwork.menu
    ), lineage as materialized (
        select path, array_to_string((string_to_array(path, '/'))[:level], '/') as above
        from menu, generate_series(1, depth + 1) level
    ), found as (
        select path from menu left join batchwork.processes process using (path)
        where strpos(lower(concat_ws(
            e'\n', path collate "default", menu.description, menu.short_description,
            process.body, process.items, process.options ->> 'target_application',
            process.options ->> 'table', process.options ->> 'file')), lower(coalesce(search, ''))) > 0
    )
    select * from menu
    where path collate "default" in (
        select above from lineage join found using (path)
        union all
        select lineage.path from lineage join found on found.path = lineage.above)
    order by place
$$;
comment on function batchwork.search_menu is
    'The rows of menu whose path, description, body, items or target contains the text, in any letter case, '
    'with the folders above them and everything below. Descriptions are in that language where translated.';

grant select on batchwork.menu to public;
call batchwork_private.expose('menu_for');
