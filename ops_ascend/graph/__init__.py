"""The sparse graph: its structure, the compressed form that kernels read, and its file format."""

from ops_ascend.graph.graph import Graph

__all__ = ["Graph"]
