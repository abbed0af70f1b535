create or replace function batchwork_private.parent_path(path text) returns text
language sql immutable
return substring(path from '^(.*)/[^/]*$');

create or replace function batchwork_private.last_name(path text) returns text
language sql immutable
return split_part(path, '/', -1);

-- The empty path is the whole tree.
create or replace function batchwork_private.is_within(path text, top text) returns boolean
language sql immutable
return batchwork_private.branch(path) collate "C" ^@ batchwork_private.branch(top);

create or replace function batchwork_private.replace_prefix(path text, old_top text, new_top text) returns text
language sql immutable
return case when batchwork_private.is_within(path, old_top)
    then new_top || substr(path, length(old_top) + 1) else path end;

-- '0' is the character after '/'.
create or replace function batchwork_private.subtree(top text) returns setof batchwork.processes
language sql stable as $$
    select * from batchwork.processes where path = $1 collate "C"
    union all
    select * from batchwork.processes where path > $1 || '/' collate "C" and path < $1 || '0' collate "C"
$$;

create or replace function batchwork_private.process_at(wanted text) returns batchwork.processes
language plpgsql stable as $$
declare
    process batchwork.processes;
begin
    select * into process from batchwork.processes where path = wanted;
    if not found then
        perform batchwork_private.fail('BW001', format('process "%s" does not exist', left(wanted, 300)),
            'batchwork.menu lists what you may run.');
    end if;
    return process;
end $$;

-- What runs directly below a group or a call.
create or replace function batchwork_private.children(id integer, kind text, body text)
returns setof batchwork.processes
language sql stable as $$
    select * from batchwork.processes child where child.parent_id = $1 and $2 in ('group', 'category')
    union all
    select * from batchwork.processes callee where callee.path = $3 collate "C" and $2 = 'call'
$$;

-- A process and all that it can lead to, through groups and calls, each once.
create or replace function batchwork_private.reach(root_id integer)
returns setof batchwork.processes
language sql stable as $$
    with recursive reached as (
        select id, kind, case when kind = 'call' then body end as callee
        from batchwork.processes where id = root_id
        union
        select child.id, child.kind, case when child.kind = 'call' then child.body end
        from reached, batchwork_private.children(reached.id, reached.kind, reached.callee) child
    )
    select process.* from reached join batchwork.processes process using (id)
$$;

-- The other way: a process, and every group and call that leads to it.
create or replace function batchwork_private.reached_from(target_id integer)
returns setof batchwork.processes
language sql stable as $$
    with recursive leading_here as (
        select id, parent_id, path from batchwork.processes where id = target_id
        union
        select above.* from leading_here, lateral (
            select id, parent_id, path from batchwork.processes
            where id = leading_here.parent_id and kind = 'group'
            union all
            select id, parent_id, path from batchwork.processes
            where kind = 'call' and body = leading_here.path collate "default"
        ) above
    )
    select process.* from leading_here join batchwork.processes process using (id)
$$;

-- A call through which a process comes back to itself, or null.
create or replace function batchwork_private.cycle_through(process_id integer) returns text
language sql stable as $$
    select caller.path
    from batchwork_private.reach(process_id) caller
    where caller.kind = 'call'
        and caller.body in (
            select path collate "default" from batchwork_private.reached_from(process_id))
    limit 1
$$;

call batchwork_private.expose('is_within');
