"""What ranking and rating share for a model, such as HERec, that embeds meta-paths before its first epoch."""
