"""The parts that a ranking score may have beside the model's own: recency, trend, repeats and transitions."""
