"""The sparse graph that all operators take. It holds structure only, is immutable, and is validated once.

A *side* is one end of the edges: "src" or "dst".
"""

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
from ops_ascend.graph.caching import cacheable_tensors, unwrap_transforms
from ops_ascend.runtime.dgl_import import import_dgl
from ops_ascend.runtime.transfer import upload

# Sizes below this are indexed in int32. Kernels step a little past an edge or a row, so it leaves room to spare.
INT32_INDEX_LIMIT = 2**31 - 2**16


class Graph:
    """A set of directed edges from `num_src` source nodes to `num_dst` destination nodes, with no features.

    Edge k is the k-th pair given, and k is its *edge id*. Duplicate edges and self-loops count like any other. The two
    sets of nodes may differ, as users and items do. A graph never changes, so threads may share it.

    The constructor takes the arguments of `from_edges`.
    """

    def __init__(self, src: Any, dst: Any, num_src: int | None = None, num_dst: int | None = None) -> None:
        src = as_ids("src", src)
        dst = as_ids("dst", dst)
        if src.shape != dst.shape:
            raise ValueError(f"src and dst must have the same length, got {len(src)} and {len(dst)}")
        check_device("dst", dst, src.device)
        if num_src is not None:
            num_src = as_count("num_src", num_src)
        num_src = check_id_range("src", src, num_src)
        if num_dst is not None:
            num_dst = as_count("num_dst", num_dst)
        num_dst = check_id_range("dst", dst, num_dst)

        dtype = index_dtype(num_src, num_dst, len(src))
        # Keep copies, so that the caller cannot change the ids after they are checked.
        with cacheable_tensors():
            src = unwrap_transforms(src).to(dtype, copy=True, memory_format=torch.contiguous_format)
            dst = unwrap_transforms(dst).to(dtype, copy=True, memory_format=torch.contiguous_format)
        self._adopt({"src": src, "dst": dst}, {"src": num_src, "dst": num_dst}, {})

    def _adopt(self, ends: dict[str, Tensor], sizes: dict[str, int], formats: dict[str, Adjacency]) -> Graph:
        """Take these parts as the graph's state, with no check or copy, and return the graph.

        `object.__new__(Graph)._adopt(...)` thus builds a graph without the constructor's checks.

        Args:
            ends: For each side, every edge's node there, (num_edges,). "dst" may be missing if `formats` has it.
            sizes: For each side, its number of nodes.
            formats: For each side that has one so far, the edges grouped by that side.
        """
        self._ends = ends
        self._sizes = sizes
        self._formats = formats
        self._copies: dict[torch.device, Graph] = {}
        return self

    @classmethod
    def from_edges(cls, src: Any, dst: Any, num_src: int | None = None, num_dst: int | None = None) -> Graph:
        """Build the graph with the edges `src[k] -> dst[k]`, on the device of `src`. The ids are copied.

        Args:
            src: (num_edges,) source ids, int32 or int64, as a tensor, an array or a list.
            dst: (num_edges,) destination ids, likewise.
            num_src: The number of source nodes. By default it is the largest id in `src`, plus one.
            num_dst: The number of destination nodes. By default it is the largest id in `dst`, plus one.

        Raises:
            TypeError: If the ids are not int32 or int64.
            ValueError: If an id is out of range, or `src` and `dst` differ in length or device.
        """
        return cls(src, dst, num_src, num_dst)

    @classmethod
    def from_offsets(cls, offsets: Any, src: Any, num_src: int, device: Any = "cpu", copy: bool = True) -> Graph:
        """Build a graph from edges that are grouped by destination already.

        Node v gets an edge from each of `src[offsets[v]:offsets[v + 1]]`. With int32 indices the graph takes 4 bytes
        an edge on `device`, until a gradient or `edges` needs more than this one grouping.

        Args:
            offsets: (num_dst + 1,) integers on the CPU that rise from 0 to `len(src)`.
            src: (num_edges,) source ids on the CPU.
            num_src: The number of source nodes.
            device: The device to put the graph on.
            copy: If False, the graph may use the memory of `offsets` and `src`, which must then never change.

        Raises:
            ValueError: If the offsets do not rise from 0 to `len(src)`, or an id is out of range.
        """
        if not copy:
            offsets = _share_array_memory(offsets)
            src = _share_array_memory(src)
        offsets = as_ids("offsets", offsets)
        src = as_ids("src", src)
        device = torch.device(device)
        check_device("offsets", offsets, torch.device("cpu"))
        check_device("src", src, torch.device("cpu"))
        spans_src = len(offsets) > 0 and offsets[0] == 0 and offsets[-1] == len(src)
        if not spans_src or bool((offsets[1:] < offsets[:-1]).any()):
            raise ValueError(f"offsets must rise from 0 to the length of src, {len(src)}")
        num_src = check_id_range("src", src, as_count("num_src", num_src))

        dtype = index_dtype(num_src, len(offsets), len(src))
        copy_on_host = copy and device.type == "cpu"  # a move to another device makes a copy anyway
        with cacheable_tensors():
            indptr = unwrap_transforms(offsets).to(dtype, copy=copy_on_host).contiguous()
            columns = unwrap_transforms(src).to(dtype, copy=copy_on_host).contiguous()
            by_dst = Adjacency(indptr, columns, None).to(device)
        sizes = {"src": num_src, "dst": by_dst.num_rows}
        return object.__new__(cls)._adopt({"src": by_dst.columns}, sizes, {"dst": by_dst})

    @classmethod
    def from_scipy(cls, matrix: Any) -> Graph:
        """Build a graph with an edge row -> column for each stored entry of a SciPy sparse matrix.

        Args:
            matrix: A (num_src, num_dst) sparse matrix. Edge ids follow the order of `matrix.tocoo()`. The values are
                not kept.
        """
        if not hasattr(matrix, "tocoo") or len(matrix.shape) != 2:
            raise TypeError(f"matrix must be a two-dimensional SciPy sparse matrix, got {type(matrix).__name__}")
        coo = matrix.tocoo()
        return cls(coo.row, coo.col, *coo.shape)

    @classmethod
    def from_dgl(cls, g: Any, etype: Any = None) -> Graph:
        """Build a graph from one relation of a DGL graph, with the same edge ids and on the same device.

        Args:
            g: A DGL graph or block.
            etype: The relation's edge type, as DGL names it. It may be left out if `g` has only one.
        """
        if not hasattr(g, "canonical_etypes"):
            raise TypeError(f"g must be a DGL graph, got {type(g).__name__}")
        if etype is None and len(g.canonical_etypes) != 1:
            raise ValueError(f"etype must name one of the relations {g.canonical_etypes}")
        return cls._from_dgl_index(g._graph, g.get_etype_id(etype)).to(g.device)

    @classmethod
    def _from_dgl_index(cls, graph_index: Any, relation: int = 0) -> Graph:
        """Build a graph from one relation of DGL's internal `HeteroGraphIndex`."""
        # Put the edges in order of id here: asking DGL for that order fails on a graph that is held only as CSC.
        src, dst, edge_ids = graph_index.edges(relation)
        src = torch.empty_like(src).index_copy_(0, edge_ids.long(), src)
        dst = torch.empty_like(dst).index_copy_(0, edge_ids.long(), dst)
        src_type, dst_type = graph_index.metagraph.find_edge(relation)
        return cls(src, dst, graph_index.num_nodes(src_type), graph_index.num_nodes(dst_type))

    @classmethod
    def _from_offsets(
        cls, offsets: Tensor, src: Tensor, num_src: int, longest: int | None = None, dst: Tensor | None = None
    ) -> Graph:
        """Build a short-lived graph, for one training step, from trusted edges that are grouped by destination.

        Unlike `from_offsets`, it checks nothing, copies nothing and never waits for an accelerator.

        Args:
            offsets: (num_dst + 1,) as in `from_offsets`, but on the graph's device.
            src: (num_edges,) source ids, on that device.
            num_src: The number of source nodes.
            longest: An upper bound on the in-degrees, if one is known.
            dst: (num_edges,) destination ids, if the caller has them. Otherwise they are computed when needed.
        """
        sizes = {"src": num_src, "dst": len(offsets) - 1}
        src = unwrap_transforms(src)
        by_dst = Adjacency(unwrap_transforms(offsets), src, None, longest, short_lived=True)
        ends = {"src": src}
        if dst is not None:
            ends["dst"] = dst
        return object.__new__(cls)._adopt(ends, sizes, {"dst": by_dst})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Graph:
        """Read a graph that `save` wrote, onto the CPU.

        Raises:
            FileNotFoundError: If `path` is not a file.
            ValueError: If the file is damaged, is not a saved graph, or has a newer format.
        """
        tensors = graph_file.read(Path(path))
        return cls(tensors["src"], tensors["dst"], *tensors["sizes"].tolist())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph to `path` as safetensors with a checksum. An old file stays until the new one is whole."""
        tensors = {
            "src": self._end("src").cpu(),
            "dst": self._end("dst").cpu(),
            "sizes": torch.tensor([self.num_src, self.num_dst], device="cpu"),
        }
        graph_file.write(Path(path), tensors)

    def to_scipy(self) -> Any:
        """Return a (num_src, num_dst) SciPy COO array with an entry of 1 for each edge, in edge-id order."""
        from scipy.sparse import coo_array

        src, dst = (ids.cpu().numpy() for ids in self.edges())
        ones = torch.ones(self.num_edges, device="cpu").numpy()
        return coo_array((ones, (src, dst)), (self.num_src, self.num_dst))

    def to_dgl(self) -> Any:
        """Return a DGL graph on the CPU with the same edges: homogeneous if `num_src == num_dst`, else bipartite."""
        dgl = import_dgl()
        src, dst = (ids.cpu() for ids in self.edges())
        if self.num_src == self.num_dst:
            return dgl.graph((src, dst), num_nodes=self.num_src)
        return dgl.heterograph({("_U", "_E", "_V"): (src, dst)}, {"_U": self.num_src, "_V": self.num_dst})

    @property
    def num_src(self) -> int:
        """The number of source nodes, with those that have no edge."""
        return self._sizes["src"]

    @property
    def num_dst(self) -> int:
        """The number of destination nodes, with those that have no edge."""
        return self._sizes["dst"]

    @property
    def num_edges(self) -> int:
        """The number of edges, with duplicates."""
        return self._ends["src"].shape[0]

    @property
    def device(self) -> torch.device:
        """The device that holds the edges. An operator's tensors must be on it too."""
        return self._ends["src"].device

    def edges(self) -> tuple[Tensor, Tensor]:
        """Return copies of the source ids and the destination ids, each (num_edges,) int64 in edge-id order."""
        return self._end("src").to(torch.int64, copy=True), self._end("dst").to(torch.int64, copy=True)

    def in_degrees(self) -> Tensor:
        """Return the number of edges into each destination node, (num_dst,) int64."""
        return self._adjacency("dst").degrees().to(torch.int64, copy=True)

    def out_degrees(self) -> Tensor:
        """Return the number of edges out of each source node, (num_src,) int64."""
        return self._adjacency("src").degrees().to(torch.int64, copy=True)

    def to(self, device: torch.device | str) -> Graph:
        """Return this graph on `device`. The copy is cached, so asking again costs nothing."""
        device = torch.device(device)
        if device.index is None:
            device = torch.empty(0, device=device).device  # adds the current device's number: "npu" becomes "npu:0"
        if device == self.device:
            return self
        if device not in self._copies:
            self._copies.setdefault(device, self._copy_to(device))
        return self._copies[device]

    def _copy_to(self, device: torch.device) -> Graph:
        # Sorting integers is slow on an NPU, so the edges are grouped by both sides before the move.
        with cacheable_tensors():
            formats = {side: self._adjacency(side).to(device) for side in ("src", "dst")}
            ends = {side: upload(self._end(side), device) for side in ("src", "dst")}
        moved = object.__new__(Graph)._adopt(ends, self._sizes, formats)
        if self.device.type == "cpu":
            # Let the copy come back to the CPU without a wait. It gets a second graph on the same tensors, since
            # `self` would make a reference cycle.
            moved._copies[self.device] = object.__new__(Graph)._adopt(self._ends, self._sizes, self._formats)
        return moved

    # The next three methods are for operators and back ends. They return the graph's own tensors, which kernels trust
    # and which must therefore never be changed.

    def _end(self, side: str) -> Tensor:
        """Return every edge's node on `side`, (num_edges,) in edge-id order."""
        if side not in self._ends:
            with cacheable_tensors():
                self._ends.setdefault(side, self._formats[side].rows())
        return self._ends[side]

    def _ids_at(self, place: str) -> Tensor | None:
        """Return the row that each edge reads in features of "src" or "dst" nodes, or None for "edge" features."""
        return None if place == "edge" else self._end(place)

    def _adjacency(self, side: str) -> Adjacency:
        """Return the edges grouped by their node on `side`, building that grouping on first use."""
        if side not in self._formats:
            short_lived = "dst" in self._formats and self._formats["dst"].short_lived
            with cacheable_tensors():
                rows = self._end(side)
                columns = self._end(opposite_side(side))
                adjacency = Adjacency.from_pairs(rows, columns, self._sizes[side], short_lived)
            self._formats.setdefault(side, adjacency)
        return self._formats[side]

    def __repr__(self) -> str:
        formats = ["coo"]
        if "src" in self._formats:
            formats.append("csr")
        if "dst" in self._formats:
            formats.append("csc")
        return (
            f"Graph(num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges}, "
            f"formats={'+'.join(formats)}, device={self.device})"
        )


def _share_array_memory(ids: Any) -> Any:
    """Return a writable NumPy array as a tensor on the same memory, and anything else unchanged."""
    if isinstance(ids, np.ndarray) and ids.flags.writeable:
        return torch.from_numpy(ids)
    return ids


def index_dtype(*sizes: int) -> torch.dtype:
    """Return int32 if it can index all these numbers of nodes or edges, and int64 otherwise."""
    return torch.int32 if max(sizes) < INT32_INDEX_LIMIT else torch.int64


def opposite_side(side: str) -> str:
    return "src" if side == "dst" else "dst"


def check_graph(g: object) -> None:
    """Raise TypeError unless `g` is a `Graph`."""
    if not isinstance(g, Graph):
        raise TypeError(f"g must be an ops_ascend.Graph, got {type(g).__module__}.{type(g).__name__}")
