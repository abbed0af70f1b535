grant select, insert, update, delete on batchwork.reports, batchwork.process_reports, batchwork.contacts
to public;
