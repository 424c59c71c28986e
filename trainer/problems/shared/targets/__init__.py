"""What predictions for nodes and for whole graphs share: losses, metrics, calibration and baselines of a target."""
