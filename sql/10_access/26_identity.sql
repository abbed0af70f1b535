-- Tells the live database from a copy of it, which must not repeat its work.

-- Null if the schema was restored without its data.
create or replace function batchwork_private.own_identity() returns text
language plpgsql stable as $$
begin
    if (select relispopulated from pg_class where oid = 'batchwork_private.restore_marker'::regclass) then
        return (
            select marker.id || '/' || oid from batchwork_private.restore_marker marker, pg_database
            where datname = current_database());
    end if;
    return null;
end $$;

-- A database in which no runner has ever started is nobody's copy, so it can serve as a template.
create or replace function batchwork_private.is_copy() returns boolean
language sql stable as $$
    select exists (
        select from (select identity from batchwork_private.identities order by number desc limit 1) newest
        where identity is distinct from batchwork_private.own_identity())
$$;

create or replace function batchwork_private.become_live(since timestamptz) returns void
language plpgsql as $$
begin
    if batchwork_private.own_identity() is null then
        refresh materialized view batchwork_private.restore_marker;
    end if;
    insert into batchwork_private.identities (identity, since) values (batchwork_private.own_identity(), since);
end $$;

-- For each runner that connects.
create or replace function batchwork_private.check_identity() returns void
language plpgsql as $$
begin
    if not exists (select from batchwork_private.identities) then
        perform batchwork_private.become_live('-infinity');
    elsif batchwork_private.is_copy() then
        -- With the lock, an adoption is either seen or still to come.
        perform from batchwork.settings for update;
        update batchwork.settings set paused = true where not paused and batchwork_private.is_copy();
    end if;
end $$;

create or replace function batchwork_private.adopt_copy() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform batchwork_private.become_live(batchwork_private.clock()) where batchwork_private.is_copy();
    return null;
end $$;

create or replace trigger adopt_copy after update of paused on batchwork.settings
for each row when (not new.paused) execute function batchwork_private.adopt_copy();

-- Work that was due before a copy was adopted keeps the original's, which may have begun it.
create or replace function batchwork_private.identity_at(due_at timestamptz) returns text
language sql stable as $$
    select identity from batchwork_private.identities where since < due_at order by number desc limit 1
$$;
