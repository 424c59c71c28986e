"""What two or more problems use."""
