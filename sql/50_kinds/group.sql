select batchwork_private.define_kind('category', 'A menu. It is not runnable.', 'tree');
select batchwork_private.define_kind('group', 'Runs its children in order, or side by side.', 'tree');
