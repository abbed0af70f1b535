"""Loading files into tables, exactly once."""
