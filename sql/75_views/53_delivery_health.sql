-- Messages that keep failing. One that is given up is in error_log instead.
create or replace function batchwork_private.check_delivery(moment timestamptz, owners integer[])
returns batchwork_private.finding
language sql stable as $$
    -- A server's words may quote an address, so they stay in the view that guards them.
    select 'notifications', count(*) = 0, count(*)::numeric, case when count(*) = 0 then 'none keeps failing'
        else format('%s not delivered, the oldest for %s: batchwork.notifications says why',
            count(*), batchwork_private.in_words(moment - min(queued_at))) end
    from batchwork_private.outbox
    where try_at is not null and tries > 1 and queued_at < moment - interval '10 minutes' and owner_id = any(owners)
$$;
