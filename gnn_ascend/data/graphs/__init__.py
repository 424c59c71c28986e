"""From a user's tables of nodes and edges to `Nodes`."""
