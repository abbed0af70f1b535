select batchwork_private.define_kind('python', 'Calls a Python handler that a runner has imported.',
    'runner', body => 'a handler''s name', reaches_outside => true);
