"""The way from tables of nodes and edges to a graph with features and targets."""
