"""Sessions logged in as jobs' owners, and the step that one is working on."""
