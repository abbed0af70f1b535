"""A worker process: claims steps and carries them out."""
