-- The queue tables swing between empty and huge faster than statistics follow, and these entry
-- points run thousands of times a second in sessions whose settings are not ours. So their plans
-- are made once, and pinned to the indexes that were made for them.
do $$
declare
    name text;
begin
    foreach name in array array[
        'start_run', 'enter_step', 'finish_action', 'finish_quietly', 'hold_claim', 'take_chunk',
        'records_at', 'write_off'
    ] loop
        execute format(
            'alter function batchwork_private.%I set plan_cache_mode = force_generic_plan '
            'set enable_seqscan = off set enable_bitmapscan = off set jit = off', name);
    end loop;
end $$;
