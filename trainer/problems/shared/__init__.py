"""Code that two or more problems use."""
