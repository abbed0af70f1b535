select batchwork_private.define_kind('sql', 'Runs SQL statements or a PL/pgSQL block.', 'database',
    body => 'SQL statements or a PL/pgSQL block', options => '{"chunked": {"type": "boolean", "default": false}}');
