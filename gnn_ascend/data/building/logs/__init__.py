"""The way from a log's rows to its splits."""
