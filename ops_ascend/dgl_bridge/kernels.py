"""DGL's internal entry points to its kernels, on our operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.layout import present
from ops_ascend.dgl_bridge.conversions import graph_of, joined
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.autocast import is_autocasting, widest_dtype
from ops_ascend.operators.ids import select_ids
from ops_ascend.operators.sddmm import gsddmm
from ops_ascend.operators.segment import segment_reduce
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.spmm import gspmm, reduce_messages

ALL = "__ALL__"  # DGL's word for every edge


def _computed(function: Callable[..., Tensor], op: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
    """`function(device, lhs, rhs)`, on the operands that `op` uses.

    Under an accelerator's autocast DGL casts them down, and so do we. On a CPU it does not, and the wider type wins.
    """
    operands = [None if op == "copy_rhs" else lhs, None if op == "copy_lhs" else rhs]
    device = present(*operands).device
    if not is_autocasting(device.type):
        return function(device, *operands)
    dtype = widest_dtype(*(x for x in operands if x is not None))
    dtype = dtype if device.type == "cpu" or dtype == torch.float64 else torch.get_autocast_dtype(device.type)
    with torch.autocast(device.type, enabled=False):
        return function(device, *(None if x is None else x.to(dtype) for x in operands))


def _gspmm(gidx: Any, op: str, reduce_op: str, lhs_data: Tensor | None, rhs_data: Tensor | None) -> Tensor:
    return _computed(lambda device, *x: gspmm(graph_of(gidx, 0, device), op, reduce_op, *x), op, lhs_data, rhs_data)


def _gsddmm(
    gidx: Any, op: str, lhs_data: Tensor | None, rhs_data: Tensor | None, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor:
    return _on_edges(gidx, 0, op, lhs_data, rhs_data, lhs_target, rhs_target)


def _on_edges(index: Any, relation: int, op: str, lhs: Tensor | None, rhs: Tensor | None, *targets: str) -> Tensor:
    return _computed(lambda device, a, b: gsddmm(graph_of(index, relation, device), op, a, b, *targets), op, lhs, rhs)


def _into_nodes(index: Any, relation: int, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
    return _computed(
        lambda device, *x: reduce_messages(graph_of(index, relation, device), op, reduce, *x), op, lhs, rhs
    )


def _edge_softmax(gidx: Any, logits: Tensor, eids: Any = ALL, norm_by: str = "dst") -> Tensor:
    g = graph_of(gidx, 0, logits.device)
    if isinstance(eids, Tensor):
        src, dst = (select_ids(end, eids.to(g.device)) for end in g.edges())
        g = Graph(src, dst, g.num_src, g.num_dst)
    return _softmax(g, logits, norm_by)


def _softmax(g: Graph, logits: Tensor, norm_by: str = "dst") -> Tensor:
    return _computed(lambda device, x, _: edge_softmax(g, x, norm_by), "copy_lhs", logits, None)


class _Together(torch.autograd.Function):
    """Makes its arguments the results of one operation, as they are in DGL: an unused one's gradient is zeros."""

    @staticmethod
    def forward(ctx: Any, *outs: Tensor) -> tuple[Tensor, ...]:
        return tuple(out.detach() for out in outs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        return grads


def _gspmm_hetero(g: Any, op: str, reduce_op: str, lhs_len: int, *data: Tensor | None) -> tuple[Tensor, ...]:
    """`data` has `lhs_len` entries by node type, then one per relation. Those into one type are reduced together."""
    outs: dict[int, Tensor] = {}
    for relation in range(g.number_of_etypes()):
        source, target = g.metagraph.find_edge(relation)
        out = _into_nodes(g, relation, op, reduce_op, data[source], data[lhs_len + relation])
        if (before := outs.get(target)) is not None:
            out = (
                before + out
                if reduce_op == "sum"
                else torch.where(out > before if reduce_op == "max" else out < before, out, before)
            )
        outs[target] = out
    return _Together.apply(*(outs.get(kind, torch.tensor([])) for kind in range(g.number_of_ntypes())))


def _gsddmm_hetero(
    g: Any, op: str, lhs_len: int, lhs_target: str = "u", rhs_target: str = "v", *data: Tensor | None
) -> tuple[Tensor, ...]:
    outs = []
    for relation in range(g.number_of_etypes()):
        places = dict(zip("uve", (*g.metagraph.find_edge(relation), relation), strict=True))
        lhs = None if op == "copy_rhs" else data[places[lhs_target]]
        rhs = None if op == "copy_lhs" else data[lhs_len + places[rhs_target]]
        outs.append(_on_edges(g, relation, op, lhs, rhs, lhs_target, rhs_target))
    return _Together.apply(*outs)


def _edge_softmax_hetero(gidx: Any, eids: Any = ALL, norm_by: str = "dst", *logits: Tensor) -> tuple[Tensor, ...]:
    """A node's edges compete across relations."""
    if isinstance(eids, Tensor):
        raise ValueError("eids cannot be given for a graph with several relations")
    groups: dict[int, list[int]] = {}
    for relation in range(gidx.number_of_etypes()):
        groups.setdefault(gidx.metagraph.find_edge(relation)[norm_by == "dst"], []).append(relation)
    outs: dict[int, Tensor] = {}
    for relations in groups.values():
        parts = [logits[relation] for relation in relations]
        scores = _softmax(joined(gidx, relations, norm_by, parts[0].device), torch.cat(parts))
        outs.update(zip(relations, scores.split(list(map(len, parts))), strict=True))
    return _Together.apply(*(outs[relation] for relation in sorted(outs)))


def _segment_reduce(op: str, x: Tensor, offsets: Tensor) -> Tensor:
    return segment_reduce(offsets.cpu().diff(), x, op)


def _segment_mm(A: Tensor, B: Tensor, seglen_A: Tensor) -> Tensor:
    """This and `_gather_mm` are dense, but DGL would hand an NPU's tensors to its own library."""
    return torch.cat([rows @ weight for rows, weight in zip(A.split(seglen_A.tolist()), B, strict=False)])


def _gather_mm(A: Tensor, B: Tensor, idx_A: Tensor | None = None, idx_B: Tensor | None = None) -> Tensor:
    a, b = (x if ids is None else x.index_select(0, ids) for x, ids in ((A, idx_A), (B, idx_B)))
    return torch.bmm(a.unsqueeze(1), b).squeeze(1)


HOOKS: dict[str, Callable[..., Any]] = {
    "dgl.ops.spmm:gspmm_internal": _gspmm,
    "dgl.ops.spmm:gspmm_internal_hetero": _gspmm_hetero,
    "dgl.ops.sddmm:gsddmm_internal": _gsddmm,
    "dgl.ops.sddmm:gsddmm_internal_hetero": _gsddmm_hetero,
    "dgl.ops.edge_softmax:edge_softmax_internal": _edge_softmax,
    "dgl.ops.edge_softmax:edge_softmax_hetero_internal": _edge_softmax_hetero,
    "dgl.backend:segment_reduce": _segment_reduce,
    "dgl.backend:segment_mm": _segment_mm,
    "dgl.backend:gather_mm": _gather_mm,
}
