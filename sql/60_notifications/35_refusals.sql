-- What a server's refusal is about: 'recipient', 'size', 'content' or 'other'. Only the first is for good.
-- The reply code alone does not tell: at RCPT, 550 also refuses relaying or the sender, which the server's
-- settings can mend. So an unknown recipient is known only by its enhanced status code (RFC 3463, RFC 7505).
create or replace function batchwork_private.judge_refusal(stage text, code integer, status text) returns text
language sql immutable
return case
    when stage = 'http' then case code when 413 then 'size' else 'other' end
    when stage = 'recipient' and code >= 500 and status in ('5.1.1', '5.1.2', '5.1.3', '5.1.6', '5.1.10')
        then 'recipient'
    when substr(status, 3) in ('2.3', '3.4') then 'size'
    -- 552 is also a full mailbox, too many recipients or a banned file, and then the status may say so.
    when code = 552 and coalesce(status, '5.0.0') in ('5.0.0', '5.2.0', '5.3.0') then 'size'
    when stage = 'content' and code >= 500 then 'content'
    else 'other'
end;
