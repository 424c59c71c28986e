"""The graph: its structure, its conversions and its file."""
