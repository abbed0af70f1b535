select batchwork_private.define_kind('call', 'Runs another process.', 'tree',
    body => 'the path of the process to run',
    options => '{"params": {"type": "object"}}');
