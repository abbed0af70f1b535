select batchwork_private.define_kind('notify', 'Sends its body to notify_to.', 'database',
    body => 'the text to send', options => '{"subject": {"type": "string"}}');

-- announce_ends queues the message, as it does every other.
create or replace function batchwork_private.execute_notify(task batchwork_private.task) returns jsonb
language sql as $$
    select case
        when (task.process).notify_to <> '{}' or (select notify_to <> '{}' from batchwork.settings) then '{}'
        else '{"warning": "nobody was notified: notify_to is empty"}'
    end::jsonb
$$;

call batchwork_private.expose('execute_notify');
