-- The checks for whatever writes a whole subtree at once.

-- Raises unless the caller holds a privilege on a path and on all below it.
create or replace function batchwork_private.require_subtree(
    who batchwork_private.caller, privilege text, top text
) returns void
language plpgsql as $$
declare
    me oid := batchwork_private.role_oid(who);
begin
    if batchwork_private.role_may(me, privilege, top) is not true then
        perform batchwork_private.fail('42501',
            format('permission denied: role "%s" may not %s "%s"', who, privilege, top),
            'An administrator can call batchwork.permit.');
    elsif exists (
        select from unnest(batchwork_private.role_branches(me, privilege, true)) excluded
        where excluded ^@ batchwork_private.branch(top)
    ) then
        perform batchwork_private.fail('42501',
            format('permission denied: role "%s" may not %s all that is in "%s"', who, privilege, top));
    end if;
end $$;

-- Before an editor takes a subtree from its place.
create or replace function batchwork_private.admit_removal(who batchwork_private.caller, top text)
returns void
language plpgsql as $$
begin
    perform batchwork_private.require_subtree(who, 'edit', top);
    perform batchwork_private.protect_jobs(who, array(select id from batchwork_private.subtree(top)));
end $$;

-- A group that loses a step does something else from then on.
create or replace function batchwork_private.mark_groups(who text, ids integer[]) returns void
language sql as $$
    select batchwork_private.mark_processes(who,
        array(select id from batchwork.processes where id = any(ids) and kind = 'group'))
$$;

-- Raises unless `node` fits at a path. Returns the id of its parent there.
create or replace function batchwork_private.admit_place(node batchwork.processes, new_path text)
returns integer
language plpgsql as $$
declare
    parent batchwork.processes := (
        select p from batchwork.processes p where path = batchwork_private.parent_path(new_path));
    problem text;
begin
    node.path := new_path;
    problem := coalesce(batchwork_private.placement_problem(node, parent), (
        select 'it already exists' from batchwork.processes
        where path = new_path and id is distinct from node.id));
    if problem is not null then
        perform batchwork_private.fail('BW002', format('process "%s": %s', left(new_path, 300), problem));
    end if;
    return parent.id;
end $$;

-- After a subtree has arrived at a path.
create or replace function batchwork_private.finish_placement(who batchwork_private.caller, top text)
returns void
language plpgsql as $$
declare
    ids integer[] := array(select id from batchwork_private.subtree(top));
    culprit text;
begin
    select path into culprit from batchwork_private.subtree(top)
    where octet_length(path) > 2000 or cardinality(string_to_array(path, '/')) > 100 limit 1;
    if found then
        perform batchwork_private.fail('BW002', format(
            'process "%s": a path is at most 2,000 bytes and 100 levels deep', left(culprit, 300)));
    end if;
    select caller into culprit
    from batchwork.processes, batchwork_private.cycle_through(id) caller
    where (path = top or kind = 'call' and batchwork_private.is_within(body, top)) and caller is not null
    limit 1;
    if found then
        perform batchwork_private.fail('BW002',
            format('process "%s": the call "%s" would close a cycle', top, culprit));
    end if;
    perform batchwork_private.refresh_inherited(top);
    if not batchwork_private.is_admin(who) then
        perform batchwork_private.require_subtree(who, 'edit', top);
        perform batchwork_private.admit_editor(
            who, top, array(select distinct kind from batchwork_private.subtree(top)));
        perform batchwork_private.mark_processes(who, ids, are_new => true);
    else
        perform batchwork_private.note_edits(ids);
    end if;
end $$;
