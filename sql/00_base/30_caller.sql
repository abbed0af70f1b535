-- Proof of who is calling. Inside a definer function current_user is the installer, so a public
-- function hands its own current_user over as this type, whose check runs before the switch.
-- Nobody else may use the type in a table, so a proof cannot be kept for later.
do $$
begin
    if to_regtype('batchwork_private.caller') is null then
        create domain batchwork_private.caller as name
            constraint caller_is_the_current_user check (value is not distinct from current_user);
    end if;
end $$;
revoke all on domain batchwork_private.caller from public;
