"""What node and link prediction share: a model on a graph, whole or sampled."""
