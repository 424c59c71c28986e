"""The sparse graph: structure only, immutable, validated once."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ops_ascend.checks import as_count, as_ids, check_device, check_id_range
from ops_ascend.graph import file as graph_file
from ops_ascend.graph.adjacency import Adjacency
from ops_ascend.graph.indexing import bare, lasting
from ops_ascend.runtime.dgl_import import import_dgl
from ops_ascend.runtime.transfer import upload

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
        num_src = check_id_range("src", src, None if num_src is None else as_count("num_src", num_src))
        num_dst = check_id_range("dst", dst, None if num_dst is None else as_count("num_dst", num_dst))
        index = index_type(num_src, num_dst, len(src))
        # Copies, so that the caller cannot change ids after they are checked.
        with lasting():
            src, dst = (bare(ids).to(index, copy=True, memory_format=torch.contiguous_format) for ids in (src, dst))
        self._adopt({"src": src, "dst": dst}, {"src": num_src, "dst": num_dst}, {})

    def _adopt(self, ends: dict[str, Tensor], sizes: dict[str, int], formats: dict[str, Adjacency]) -> Graph:
        self._ends, self._sizes, self._formats = ends, sizes, formats
        self._copies: dict[torch.device, Graph] = {}
        return self

    @classmethod
    def from_edges(cls, src: Any, dst: Any, num_src: int | None = None, num_dst: int | None = None) -> Graph:
        """The graph with edges `src[k] -> dst[k]`. A count left out is the largest id on its side, plus one."""
        return cls(src, dst, num_src, num_dst)

    @classmethod
    def from_offsets(cls, offsets: Any, src: Any, num_src: int, device: Any = "cpu", copy: bool = True) -> Graph:
        """Node v has an edge from each of `src[offsets[v]:offsets[v + 1]]`. Both are on the host.

        It takes 4 bytes an edge on `device`, until a gradient or `edges` needs the other direction.
        With `copy=False` the graph may use the arrays' own memory, which must then never change.
        """
        if not copy:
            offsets, src = (
                torch.from_numpy(x) if isinstance(x, np.ndarray) and x.flags.writeable else x for x in (offsets, src)
            )
        offsets, src, device = as_ids("offsets", offsets), as_ids("src", src), torch.device(device)
        for name, ids in (("offsets", offsets), ("src", src)):
            check_device(name, ids, torch.device("cpu"))
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(src) or bool((offsets[1:] < offsets[:-1]).any()):
            raise ValueError(f"offsets must rise from 0 to the length of src, {len(src)}")
        num_src = check_id_range("src", src, as_count("num_src", num_src))
        index = index_type(num_src, len(offsets), len(src))
        with lasting():
            kept = (bare(ids).to(index, copy=copy and device.type == "cpu").contiguous() for ids in (offsets, src))
            rows = Adjacency(next(kept), next(kept), None).to(device)
        sizes = {"src": num_src, "dst": rows.num_rows}
        return object.__new__(cls)._adopt({"src": rows.columns}, sizes, {"dst": rows})

    @classmethod
    def from_scipy(cls, matrix: Any) -> Graph:
        """An edge row -> column for each stored entry, in the order of `matrix.tocoo()`. Values are not kept."""
        if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
            raise TypeError(f"matrix must be a two-dimensional SciPy sparse matrix, got {type(matrix).__name__}")
        coo = matrix.tocoo()
        return cls(coo.row, coo.col, *coo.shape)

    @classmethod
    def from_dgl(cls, g: Any, etype: Any = None) -> Graph:
        """One relation of a DGL graph or block, with its edge ids. `etype` names it where there are several."""
        if not hasattr(g, "canonical_etypes"):
            raise TypeError(f"g must be a DGL graph, got {type(g).__name__}")
        if etype is None and len(g.canonical_etypes) != 1:
            raise ValueError(f"etype must name one of the relations {g.canonical_etypes}")
        return cls._from_dgl_index(g._graph, g.get_etype_id(etype)).to(g.device)

    @classmethod
    def _from_dgl_index(cls, index: Any, relation: int = 0) -> Graph:
        # Asking DGL for the order of the ids fails on a graph that is held only as CSC.
        src, dst, ids = index.edges(relation)
        src, dst = (torch.empty_like(end).index_copy_(0, ids.long(), end) for end in (src, dst))
        return cls(src, dst, *map(index.num_nodes, index.metagraph.find_edge(relation)))

    @classmethod
    def _from_offsets(
        cls, offsets: Tensor, src: Tensor, num_src: int, longest: int | None = None, dst: Tensor | None = None
    ) -> Graph:
        """Trusted edges for one step, already grouped by destination. Nothing is checked, copied or waited for."""
        sizes, offsets, src = {"src": num_src, "dst": len(offsets) - 1}, bare(offsets), bare(src)
        rows = Adjacency(offsets, src, None, longest, short_lived=True)
        ends = {"src": src} if dst is None else {"src": src, "dst": dst}
        return object.__new__(cls)._adopt(ends, sizes, {"dst": rows})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """The graph that `save` wrote, on the CPU."""
        tensors = graph_file.read(Path(path))
        return cls(tensors["src"], tensors["dst"], *tensors["sizes"].tolist())

    def save(self, path: str | os.PathLike[str]) -> None:
        ends = {side: self._end(side).cpu() for side in self._sizes}
        graph_file.write(Path(path), {**ends, "sizes": torch.tensor([self.num_src, self.num_dst], device="cpu")})

    def to_scipy(self) -> Any:
        """A COO array of ones, with one entry per edge in edge-id order."""
        from scipy.sparse import coo_array

        ends = tuple(end.cpu().numpy() for end in self.edges())
        return coo_array((torch.ones(self.num_edges, device="cpu").numpy(), ends), (self.num_src, self.num_dst))

    def to_dgl(self) -> Any:
        """A DGL graph on the CPU: homogeneous if both sides have the same size, else bipartite."""
        dgl, ends = import_dgl(), tuple(end.cpu() for end in self.edges())
        if self.num_src == self.num_dst:
            return dgl.graph(ends, num_nodes=self.num_src)
        return dgl.heterograph({("_U", "_E", "_V"): ends}, {"_U": self.num_src, "_V": self.num_dst})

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
        return self._end("src").to(torch.int64, copy=True), self._end("dst").to(torch.int64, copy=True)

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
            with lasting():
                formats = {side: self._adjacency(side).to(device) for side in self._sizes}
                ends = {side: upload(self._end(side), device) for side in self._sizes}
            copy = object.__new__(Graph)._adopt(ends, self._sizes, formats)
            if self.device.type == "cpu":  # the way back needs no wait. A twin, so that the two form no cycle
                copy._copies[self.device] = object.__new__(Graph)._adopt(self._ends, self._sizes, self._formats)
            self._copies.setdefault(device, copy)
        return self._copies[device]

    def _end(self, side: str) -> Tensor:
        """Each edge's "src" or "dst" node. For the operators only: it shares checked ids."""
        if side not in self._ends:
            with lasting():
                self._ends.setdefault(side, self._formats[side].rows())
        return self._ends[side]

    def _ids_at(self, place: str) -> Tensor | None:
        """Each edge's row in an operand at "src", "dst" or "edge". None stands for the edge's own id."""
        return None if place == "edge" else self._end(place)

    def _adjacency(self, side: str) -> Adjacency:
        """The edges grouped by their "src" or "dst" end. For the operators only: it shares checked ids."""
        if side not in self._formats:
            short_lived = "dst" in self._formats and self._formats["dst"].short_lived
            with lasting():
                built = Adjacency.from_pairs(self._end(side), self._end(opposite(side)), self._sizes[side], short_lived)
            self._formats.setdefault(side, built)
        return self._formats[side]

    def __repr__(self) -> str:
        formats = ["coo", *(name for side, name in (("src", "csr"), ("dst", "csc")) if side in self._formats)]
        return (
            f"Graph(num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges}, "
            f"formats={'+'.join(formats)}, device={self.device})"
        )


def index_type(*sizes: int) -> torch.dtype:
    return torch.int32 if max(sizes) < INT32_ROOM else torch.int64


def opposite(side: str) -> str:
    return "src" if side == "dst" else "dst"


def check_graph(g: object) -> None:
    if not isinstance(g, Graph):
        raise TypeError(f"g must be an ops_ascend.Graph, got {type(g).__module__}.{type(g).__name__}")
