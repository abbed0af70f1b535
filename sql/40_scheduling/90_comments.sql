comment on table batchwork.scheduled_jobs is 'A process, when to run it, and its parameters.';
comment on column batchwork.scheduled_jobs.job_name is 'The path of the process to run.';
comment on column batchwork.scheduled_jobs.fired_at is
    'When it is first due, and the anchor of repeat. Default: now. Changing it makes a one-off job fire again.';
comment on column batchwork.scheduled_jobs.params is 'A JSON object; also shown as job_parameters.';
comment on column batchwork.scheduled_jobs.priority is 'Higher first, then oldest first.';
comment on column batchwork.scheduled_jobs.name is 'Optional; unique per owner.';
comment on column batchwork.scheduled_jobs.owner is 'The role that its runs log in as.';
comment on column batchwork.scheduled_jobs.next_at is 'Kept by Batchwork. Null when nothing more is due.';
comment on column batchwork.scheduled_jobs.repeat is 'Null (once), a word, an interval, cron or an RRULE.';
comment on column batchwork.scheduled_jobs.time_zone is 'An IANA name, for repeat and for the run''s session.';
comment on column batchwork.scheduled_jobs.until is 'No firing after this.';
comment on column batchwork.scheduled_jobs.calendar is 'The holiday calendar that repeat follows.';
comment on column batchwork.scheduled_jobs.on_holiday is 'skip, previous or next working day.';
comment on column batchwork.scheduled_jobs.alert_after is 'Notify if a run has not ended this long after it was due.';
comment on column batchwork.scheduled_jobs.on_missed is 'After an outage: once, skip or all.';
comment on column batchwork.scheduled_jobs.on_overlap is 'While its last run is unfinished: wait, skip or allow.';
comment on column batchwork.scheduled_jobs.last_due_at is 'Kept by Batchwork: the last due time that fired.';
comment on column batchwork.scheduled_jobs.enabled is 'While false, it does not fire.';
