"""Sparse message-passing operators, with DGL's arguments, for CPUs and Ascend NPUs."""

from ops_ascend.backends import backend_name, use_backend
from ops_ascend.graph import Graph
from ops_ascend.propagate import propagate
from ops_ascend.spmm import gspmm

__all__ = ["Graph", "backend_name", "gspmm", "propagate", "use_backend"]
