# A dataset of whole graphs makes every node model predict for those, with its recipe for them.
default_objective: graphs
