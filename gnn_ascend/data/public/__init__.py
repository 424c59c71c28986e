"""The public datasets: their catalogue, downloads and file formats."""

from gnn_ascend.data.public.sources import PublicInteractions, PublicNodes

__all__ = ["PublicInteractions", "PublicNodes"]
