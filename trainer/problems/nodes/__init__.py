"""Node prediction: a node's class, labels or value."""
