"""A loaded run's inputs and outputs: tables, files and ids."""
