"""The graph: its structure, its conversions and its file."""

from ops_ascend.graph.graph import Graph

__all__ = ["Graph"]
