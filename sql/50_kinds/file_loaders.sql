-- `import` and `open_batch` share one reader, and so its options.
select batchwork_private.define_kind(name, description, 'runner', reaches_outside => true,
    options => own_options || '{
        "settle": {"type": "interval", "default": "5 seconds"},
        "encoding": {"type": "string"},
        "delimiter": {"type": "string"},
        "fixed_width": {"type": "array"},
        "sheet": {"type": "string"},
        "header": {"type": "boolean"},
        "header_line": {"type": "number"},
        "footer_lines": {"type": "number"},
        "skip_rows": {"type": "array"},
        "columns": {"type": "object"},
        "decimal_mark": {"type": "string", "values": [".", ","]},
        "date_order": {"type": "string", "values": ["dmy", "mdy", "ymd"]},
        "total_rows": {"type": "string", "values": ["refuse", "skip", "load"]},
        "ignore_columns": {"type": "array"},
        "round": {"type": "boolean", "default": false},
        "allow_repeats": {"type": "boolean", "default": false}
    }')
from (values
    ('import', 'Loads CSV or xlsx files into a table.', '{
        "file": {"type": "string", "required": true},
        "table": {"type": "string", "required": true},
        "mode": {"type": "string", "default": "append", "values": ["append", "replace", "upsert"]},
        "key": {"type": "array"},
        "if_missing": {"type": "string", "default": "error", "values": ["error", "warning", "success"]}
    }'::jsonb),
    ('open_batch', 'Loads ledger files to the points of view that their names give.', '{
        "target_application": {"type": "string", "required": true},
        "multi_period": {"type": "boolean", "default": true},
        "directory": {"type": "string"},
        "separator": {"type": "string", "default": "_", "values": ["~", "@", ";", "_"]},
        "execution_mode": {"type": "string", "default": "serial", "values": ["serial", "parallel"]},
        "auto_create_rule": {"type": "boolean", "default": false},
        "must_balance": {"type": "boolean", "default": false},
        "if_missing": {"type": "string", "values": ["error", "warning", "success"]}
    }')
) kind (name, description, own_options);
