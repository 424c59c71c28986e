"""The sparse graph: structure only, immutable, validated once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ops_ascend.adjacency import Adjacency
from ops_ascend.checks import as_count, as_ids, check_device, id_limit

# Kernels step a little past an edge or a row, so int32 is used only with room to spare.
INT32_ROOM = 2**31 - 2**16


class Graph:
    """Directed edges from `num_src` source nodes to `num_dst` destination nodes. Build one with `from_edges`.

    Edge k is the k-th pair given. Duplicate edges and self-loops count like any other.
    Threads may share a graph.
    """

    def __init__(self, src: Any, dst: Any, num_src: int | None = None, num_dst: int | None = None) -> None:
        src, dst = as_ids("src", src), as_ids("dst", dst)
        if src.shape != dst.shape:
            raise ValueError(f"src and dst must have the same length, got {len(src)} and {len(dst)}")
        check_device("dst", dst, src.device)
        num_src = id_limit("src", src, None if num_src is None else as_count("num_src", num_src))
        num_dst = id_limit("dst", dst, None if num_dst is None else as_count("num_dst", num_dst))
        index = torch.int32 if max(num_src, num_dst, len(src)) < INT32_ROOM else torch.int64
        # Copies, so that the caller cannot change ids after they are checked.
        with torch.inference_mode(False):
            src, dst = (ids.to(index, copy=True, memory_format=torch.contiguous_format) for ids in (src, dst))
        self._adopt({"src": src, "dst": dst}, {"src": num_src, "dst": num_dst}, {})

    def _adopt(self, ends: dict[str, Tensor], sizes: dict[str, int], formats: dict[str, Adjacency]) -> Graph:
        self._ends, self._sizes, self._formats = ends, sizes, formats
        self._copies: dict[torch.device, Graph] = {}
        return self

    @classmethod
    def from_edges(cls, src: Any, dst: Any, num_src: int | None = None, num_dst: int | None = None) -> Graph:
        """The graph with edges `src[k] -> dst[k]`. A count left out is the largest id on its side, plus one."""
        return cls(src, dst, num_src, num_dst)

    @property
    def num_src(self) -> int:
        return self._sizes["src"]

    @property
    def num_dst(self) -> int:
        return self._sizes["dst"]

    @property
    def num_edges(self) -> int:
        return self._ends["src"].shape[0]

    @property
    def device(self) -> torch.device:
        return self._ends["src"].device

    def edges(self) -> tuple[Tensor, Tensor]:
        """Copies of the source and destination ids, as int64 in edge-id order."""
        return self._ends["src"].to(torch.int64, copy=True), self._ends["dst"].to(torch.int64, copy=True)

    def in_degrees(self) -> Tensor:
        return self._adjacency("dst").degrees().to(torch.int64, copy=True)

    def out_degrees(self) -> Tensor:
        return self._adjacency("src").degrees().to(torch.int64, copy=True)

    def to(self, device: torch.device | str) -> Graph:
        """This graph on `device`. The copy is kept, so asking again costs nothing."""
        device = torch.device(device)
        if device.index is None:
            device = torch.empty(0, device=device).device
        if device == self.device:
            return self
        if device not in self._copies:
            # Sorting integers is slow on an NPU, so both directions are built before the move.
            with torch.inference_mode(False):
                formats = {side: self._adjacency(side).to(device) for side in self._ends}
                ends = {side: ids.to(device) for side, ids in self._ends.items()}
            self._copies.setdefault(device, object.__new__(Graph)._adopt(ends, self._sizes, formats))
        return self._copies[device]

    def _adjacency(self, side: str) -> Adjacency:
        """The edges grouped by their "src" or "dst" end. For the operators only: it shares checked ids."""
        if side not in self._formats:
            with torch.inference_mode(False):
                built = Adjacency.from_pairs(self._ends[side], self._ends[opposite(side)], self._sizes[side])
            self._formats.setdefault(side, built)
        return self._formats[side]

    def __repr__(self) -> str:
        formats = ["coo", *(name for side, name in (("src", "csr"), ("dst", "csc")) if side in self._formats)]
        return (
            f"Graph(num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges}, "
            f"formats={'+'.join(formats)}, device={self.device})"
        )


def opposite(side: str) -> str:
    return "src" if side == "dst" else "dst"


def check_graph(g: object) -> None:
    if not isinstance(g, Graph):
        raise TypeError(f"g must be an ops_ascend.Graph, got {type(g).__module__}.{type(g).__name__}")
