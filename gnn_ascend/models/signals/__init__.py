"""Time signals, which add to a ranking model's own score after training: recency, trend, repeats and transitions."""
