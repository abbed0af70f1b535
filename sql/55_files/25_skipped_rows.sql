-- The rows of loaded files that were passed over. They go with their run.

create or replace function batchwork_private.record_skips(
    file_name text, lines bigint[], reasons text[], texts text[]
) returns void
language sql security definer set search_path = pg_catalog, pg_temp as $$
    insert into batchwork_private.skipped (run_id, step_no, file, line, reason, text)
    select run_id, step_no, file_name, line, reason, left(text, 2000)
    from batchwork_private.file_step(), unnest(lines, reasons, texts) skip (line, reason, text)
$$;

create or replace view batchwork.skipped_rows with (security_barrier) as
select run_id, file, line, reason, text, step_no from batchwork_private.skipped
where exists (
    select from batchwork_private.step_details where run_id = skipped.run_id and step_no = skipped.step_no offset 0);
comment on view batchwork.skipped_rows is
    'The rows that an import or an open batch passed over: titles, headings, totals, footers and ignored members.';
comment on column batchwork.skipped_rows.text is 'Its cells, up to 2,000 characters.';

grant select on batchwork.skipped_rows to public;
call batchwork_private.expose('record_skips');
