"""What a loaded run reads from a caller and gives back: tables, files and ids."""
