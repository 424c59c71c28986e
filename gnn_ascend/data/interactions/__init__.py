"""Users and items: their data, and the way from a log's rows to its splits."""

from gnn_ascend.data.interactions.data import Interactions

__all__ = ["Interactions"]
