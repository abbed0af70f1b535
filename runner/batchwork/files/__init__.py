"""Reading the files under the runner's --files folder."""
