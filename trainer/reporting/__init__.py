"""What a run shows: its log file, its TensorBoard events, progress bars, and the summary at its end."""
