"""Turn tables of nodes and edges into a graph with features and targets.

`own_graph.OwnGraph.load` runs the steps for training, and `other_graph` repeats them for a graph to predict on.
"""
