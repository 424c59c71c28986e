"""The ranks of a job, and one class for each way of sharing it."""
