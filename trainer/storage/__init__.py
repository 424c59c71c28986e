"""The files that the trainer writes: the parts of a run's folder with their versions, the cache, and result tables."""
