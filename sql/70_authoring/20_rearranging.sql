-- Move, copy and rename. They write whole subtrees with the row triggers standing aside, and make
-- those triggers' checks once.

-- Where something named `name` lands: last in a folder, or right after a process.
create or replace function batchwork_private.make_room(
    who batchwork_private.caller, destination text, name text, out new_path text, out new_position integer
)
language plpgsql as $$
declare
    target batchwork.processes;
    shift integer;
begin
    if name is null or name like '%/%' then
        perform batchwork_private.fail('BW002', format('"%s" is not a name: a name has no "/"', name));
    end if;
    select * into target from batchwork.processes where path = destination;
    if not batchwork_private.role_may(batchwork_private.role_oid(who), 'run', destination) then
        -- The same answer whatever is there.
        perform batchwork_private.require_edit(who, concat_ws('/', nullif(destination, ''), name));
    end if;
    if destination is distinct from '' then
        target := batchwork_private.process_at(destination);
    end if;
    if destination = '' or target.kind in ('category', 'group') then
        new_path := concat_ws('/', target.path, name);
        select coalesce(max(position), 0) + 1 into new_position from batchwork.processes
        where parent_id = target.id or parent_id is null and target.id is null;
    else
        new_path := concat_ws('/', batchwork_private.parent_path(target.path), name);
        new_position := target.position + 1;
        select new_position + 1 - min(position) into shift from batchwork.processes
        where parent_id is not distinct from target.parent_id and (position, id) > (target.position, target.id);
        update batchwork.processes set position = position + shift
        where parent_id is not distinct from target.parent_id and (position, id) > (target.position, target.id)
            and shift > 0;
    end if;
    perform batchwork_private.require_edit(who, new_path);
end $$;

-- Gives a subtree a new path. Jobs, calls and the recycle bin follow; permissions hang on ids.
create or replace function batchwork_private.relocate(
    who batchwork_private.caller, node batchwork.processes, new_path text, new_position integer
) returns void
language plpgsql as $$
declare
    new_parent integer := batchwork_private.admit_place(node, new_path);
begin
    if not batchwork_private.is_admin(who) then
        perform batchwork_private.admit_removal(who, node.path);
        perform batchwork_private.mark_groups(who, array[node.parent_id]);
        perform batchwork_private.keep_approved(array(select id from batchwork_private.subtree(node.path)));
    else
        update batchwork_private.edits
        set approved = approved || jsonb_build_object(
            'path', batchwork_private.replace_prefix(approved ->> 'path', node.path, new_path))
        where batchwork_private.is_within(approved ->> 'path', node.path);
    end if;
    update batchwork.processes
    set path = batchwork_private.replace_prefix(path, node.path, new_path),
        parent_id = case when id = node.id then new_parent else parent_id end,
        position = case when id = node.id then new_position else position end,
        -- A description that is only the default follows the name.
        description = case when id = node.id and description = batchwork_private.last_name(path)
            then batchwork_private.last_name(new_path) else description end
    where id = any(array(select id from batchwork_private.subtree(node.path)));
    update batchwork.processes set body = batchwork_private.replace_prefix(body, node.path, new_path)
    where kind = 'call' and batchwork_private.is_within(body, node.path);
    update batchwork.scheduled_jobs set job_name = batchwork_private.replace_prefix(job_name, node.path, new_path)
    where batchwork_private.is_within(job_name, node.path);
    update batchwork_private.binned
    set path = batchwork_private.replace_prefix(path, node.path, new_path),
        top = batchwork_private.replace_prefix(top, node.path, new_path)
    where top ^@ (node.path || '/');
    update batchwork_private.binned
    set process = process || jsonb_build_object(
        'body', batchwork_private.replace_prefix(process ->> 'body', node.path, new_path))
    where process ->> 'kind' = 'call' and batchwork_private.is_within(process ->> 'body', node.path)
        and not batchwork_private.is_within(node.path, top);
    perform batchwork_private.finish_placement(who, new_path);
end $$;

-- Checks the caller, and keeps other editors out until the transaction ends.
create or replace function batchwork_private.take_subtree(
    who batchwork_private.caller, privilege text, top text
) returns batchwork.processes
language plpgsql as $$
begin
    perform batchwork_private.require_subtree(who, privilege, top);
    lock table batchwork.processes in share row exclusive mode;
    return batchwork_private.process_at(top);
end $$;

create or replace function batchwork_private.move_for(
    who batchwork_private.caller, source text, destination text
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    node batchwork.processes := batchwork_private.take_subtree(who, 'edit', source);
    was_maintaining boolean := batchwork_private.set_maintenance(true);
    room record;
begin
    if batchwork_private.is_within(destination, source) then
        perform batchwork_private.fail('BW002',
            format('"%s" cannot be moved into its own subtree ("%s")', source, destination));
    end if;
    room := batchwork_private.make_room(who, destination, batchwork_private.last_name(source));
    perform batchwork_private.relocate(who, node, room.new_path, room.new_position);
    perform batchwork_private.relabel_steps(source, room.new_path, false);
    perform batchwork_private.set_maintenance(was_maintaining);
    return room.new_path;
end $$;

create or replace function batchwork_private.rename_for(who batchwork_private.caller, source text, name text)
returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    node batchwork.processes := batchwork_private.take_subtree(who, 'edit', source);
    was_maintaining boolean := batchwork_private.set_maintenance(true);
    new_path text := concat_ws('/', batchwork_private.parent_path(source), name);
begin
    if name is null or name like '%/%' then
        perform batchwork_private.fail('BW002', format('"%s" is not a name: a name has no "/"', name),
            'batchwork.move changes the folder.');
    end if;
    perform batchwork_private.require_edit(who, new_path);
    perform batchwork_private.relocate(who, node, new_path, node.position);
    perform batchwork_private.relabel_steps(source, new_path, true);
    perform batchwork_private.set_maintenance(was_maintaining);
    return new_path;
end $$;

create or replace function batchwork_private.copy_for(
    who batchwork_private.caller, source text, destination text, name text
) returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp set jit = off as $$
declare
    node batchwork.processes := batchwork_private.take_subtree(who, 'run', source);
    was_maintaining boolean := batchwork_private.set_maintenance(true);
    room record := batchwork_private.make_room(
        who, destination, coalesce(name, batchwork_private.last_name(source)));
    new_parent integer;
begin
    node.id := null;
    new_parent := batchwork_private.admit_place(node, room.new_path);
    if node.description = batchwork_private.last_name(source) then
        node.description := batchwork_private.last_name(room.new_path);
    end if;
    with pair as materialized (
        select id, parent_id, original, batchwork_private.replace_prefix(path, source, room.new_path) as new_path,
            nextval(pg_get_serial_sequence('batchwork.processes', 'id')) as new_id
        from (select id, parent_id, path, original from batchwork_private.subtree(source) original order by id)
            in_order
    ), processes as (
        insert into batchwork.processes overriding system value
        select copied.*
        from pair left join pair parent on parent.id = pair.parent_id,
            jsonb_populate_record(pair.original,
                jsonb_build_object('id', pair.new_id, 'path', pair.new_path, 'parent_id', parent.new_id)
                || case when parent.id is not null then '{}' else jsonb_build_object(
                    'parent_id', new_parent, 'position', room.new_position, 'description', node.description)
                end) copied
    ), compiled as (
        insert into batchwork_private.compiled
        select copied.* from pair join batchwork_private.compiled on compiled.process_id = pair.id,
            jsonb_populate_record(compiled, jsonb_build_object('process_id', pair.new_id)) copied
    ), reports as (
        insert into batchwork.process_reports (path, report, attach)
        select pair.new_path, own.report, own.attach
        from pair join batchwork.process_reports own on own.path = (pair.original).path
    )
    insert into batchwork.process_parameters
    select copied.* from pair join batchwork.process_parameters own on own.path = (pair.original).path,
        jsonb_populate_record(own, jsonb_build_object('path', pair.new_path)) copied;
    perform batchwork_private.finish_placement(who, room.new_path);
    perform batchwork_private.set_maintenance(was_maintaining);
    return room.new_path;
end $$;

create or replace function batchwork.move(path text, destination text) returns text
language sql as $$
    select batchwork_private.move_for(current_user, path, destination)
$$;
comment on function batchwork.move is
    'Moves a subtree last into a folder, or right after a process, with its jobs, permissions and calls.';

create or replace function batchwork.copy(path text, destination text, name text default null) returns text
language sql as $$
    select batchwork_private.copy_for(current_user, path, destination, name)
$$;
comment on function batchwork.copy is
    'Copies a subtree last into a folder, or right after a process, without jobs and permissions.';

create or replace function batchwork.rename(path text, name text) returns text
language sql as $$
    select batchwork_private.rename_for(current_user, path, name)
$$;
comment on function batchwork.rename is 'Renames a process. Its jobs, permissions, calls and history follow.';

call batchwork_private.expose('move_for', 'rename_for', 'copy_for');
