"""A loaded run: its predictions and its vectors. It knows nothing of training."""
