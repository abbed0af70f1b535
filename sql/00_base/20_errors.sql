-- Batchwork's SQLSTATEs, beside PostgreSQL's own 42501 for a missing right:
--   BW001 no such object        BW002 bad definition     BW003 bad parameter
--   BW004 bad schedule          BW005 wrong state        BW006 past a limit
--   BW007 stale attempt         BW008 bad file           BW009 a record ends its worker
create or replace function batchwork_private.fail(code text, message text, hint text default null)
returns boolean
language plpgsql as $$
begin
    if hint is null then
        raise exception using errcode = code, message = message;
    end if;
    raise exception using errcode = code, message = message, hint = hint;
end $$;

call batchwork_private.expose('fail');
