"""Reading, loading and writing the files under the runner's --files folder."""
