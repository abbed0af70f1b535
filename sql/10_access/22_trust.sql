-- Whose edits may run with which role's rights.

-- Whether `other` has a permit that reaches into something that `who` is excluded from, and it is not.
create or replace function batchwork_private.lifts_exclusion(who oid, other oid) returns boolean
language plpgsql stable strict as $$
begin
    return exists (
        select from batchwork_private.live_permissions exclusion, batchwork_private.live_permissions permit
        where exclusion.excluded and batchwork_private.is_member(who, exclusion.role)
            and (permit.privilege = 'admin' or not batchwork_private.is_member(other, exclusion.role))
            and not permit.excluded and batchwork_private.is_member(other, permit.role)
            and (permit.branch ^@ exclusion.branch or exclusion.branch ^@ permit.branch)
    ) and who <> other and not batchwork_private.role_is_admin(who);
end $$;

-- An editor's code gains nothing from running as a role that trusts the editor.
create or replace function batchwork_private.trusts(who oid, editor oid) returns boolean
language sql stable
return coalesce(
    batchwork_private.can_act_as(editor, who) and not batchwork_private.lifts_exclusion(editor, who), false);

-- Who answers for an edit: the login, if its SET ROLE would otherwise shed an exclusion.
create or replace function batchwork_private.editor_of(who text) returns oid
language sql stable as $$
    select case when batchwork_private.lifts_exclusion(login, me) then login else me end
    from batchwork_private.role_oid(who) me, batchwork_private.other_login(me) login
$$;

-- One of a process's unapproved editors whom the role does not trust, if there is any.
create or replace function batchwork_private.untrusted_editor(editors integer[], who oid)
returns text
language plpgsql stable as $$
begin
    if editors = '{}' then
        return null;
    end if;
    return (
        select coalesce(live.name::text, known.name)
        from batchwork_private.roles known
        left join batchwork_private.live_roles live using (id)
        where known.id = any(editors) and not batchwork_private.trusts(who, live.oid)
        limit 1
    );
end $$;

create or replace function batchwork_private.approval_problem(who oid, path text, editors integer[])
returns text
language plpgsql stable as $$
declare
    editor text := batchwork_private.untrusted_editor(editors, who);
begin
    return case when editor is not null then format(
        'permission denied: "%s" was edited by "%s", so it runs as "%s" only after an '
        'administrator calls batchwork.approve(%L)', path, editor, pg_get_userbyid(who), path) end;
end $$;
