"""What rating and ranking share for a model that embeds meta-paths before its first epoch."""
