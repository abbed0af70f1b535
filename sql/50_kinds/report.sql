select batchwork_private.define_kind('report', 'Renders a report and keeps it with the run.', 'runner',
    body => 'the name of a report');
