"""What is written to disk: the run folder with its schemas, and tables of results."""
