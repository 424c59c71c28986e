"""A run from its start to its end: the one loop, and the state that it resumes from."""
