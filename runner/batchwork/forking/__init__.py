"""The runner's child processes."""
