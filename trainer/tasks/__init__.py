"""One folder for each kind of problem. Its evaluator serves training and loaded runs; its task serves training."""
