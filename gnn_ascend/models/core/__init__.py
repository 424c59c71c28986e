"""The base classes of models, and what they are given. An author imports them from `gnn_ascend.models.base`."""
