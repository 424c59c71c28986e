"""DGL's internal entry points to its kernels, on our operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.layout import present
from ops_ascend.dgl_bridge.conversions import graph_of, joined
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.ids import select_ids
from ops_ascend.operators.sddmm import gsddmm
from ops_ascend.operators.segment import segment_reduce
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.spmm import gspmm, reduce_messages


def _operands(op: str, lhs: Tensor | None, rhs: Tensor | None) -> tuple[torch.device, Any, Any]:
    """The device, and the operands that `op` uses. Under an accelerator's autocast DGL casts them, and so do we."""
    operands = [None if op == "copy_rhs" else lhs, None if op == "copy_lhs" else rhs]
    device = present(*operands).device
    if device.type != "cpu" and torch.is_autocast_enabled(device.type):
        operands = [None if x is None else x.to(torch.get_autocast_dtype(device.type)) for x in operands]
    return device, operands[0], operands[1]


def _gspmm(index: Any, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
    device, lhs, rhs = _operands(op, lhs, rhs)
    return gspmm(graph_of(index, 0, device), op, reduce, lhs, rhs)


def _gsddmm(
    index: Any,
    op: str,
    lhs: Tensor | None,
    rhs: Tensor | None,
    lhs_target: str = "u",
    rhs_target: str = "v",
    relation: int = 0,
) -> Tensor:
    device, lhs, rhs = _operands(op, lhs, rhs)
    return gsddmm(graph_of(index, relation, device), op, lhs, rhs, lhs_target, rhs_target)


def _edge_softmax(index: Any, logits: Tensor, eids: Any = None, norm_by: str = "dst") -> Tensor:
    g = graph_of(index, 0, logits.device)
    if isinstance(eids, Tensor):
        src, dst = (select_ids(end, eids.to(g.device)) for end in g.edges())
        g = Graph(src, dst, g.num_src, g.num_dst)
    return edge_softmax(g, logits, norm_by)


class _Together(torch.autograd.Function):
    """Makes its arguments the results of one operation, as they are in DGL: an unused one's gradient is zeros."""

    @staticmethod
    def forward(ctx: Any, *outs: Tensor) -> tuple[Tensor, ...]:
        return tuple(out.detach() for out in outs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        return grads


def _gspmm_hetero(index: Any, op: str, reduce: str, count: int, *data: Tensor | None) -> tuple[Tensor, ...]:
    """`data` has `count` entries by node type, then one per relation. Relations into one type are reduced together."""
    outs: dict[int, Tensor] = {}
    for relation in range(index.number_of_etypes()):
        source, target = index.metagraph.find_edge(relation)
        device, lhs, rhs = _operands(op, data[source], data[count + relation])
        out = reduce_messages(graph_of(index, relation, device), op, reduce, lhs, rhs)
        if (before := outs.get(target)) is not None:
            out = (
                before + out
                if reduce == "sum"
                else torch.where(out > before if reduce == "max" else out < before, out, before)
            )
        outs[target] = out
    return _Together.apply(*(outs.get(kind, torch.tensor([])) for kind in range(index.number_of_ntypes())))


def _gsddmm_hetero(
    index: Any, op: str, count: int, lhs_target: str, rhs_target: str, *data: Tensor | None
) -> tuple[Tensor, ...]:
    outs = []
    for relation in range(index.number_of_etypes()):
        places = dict(zip("uve", (*index.metagraph.find_edge(relation), relation), strict=True))
        lhs = None if op == "copy_rhs" else data[places[lhs_target]]
        rhs = None if op == "copy_lhs" else data[count + places[rhs_target]]
        outs.append(_gsddmm(index, op, lhs, rhs, lhs_target, rhs_target, relation))
    return _Together.apply(*outs)


def _edge_softmax_hetero(index: Any, eids: Any, norm_by: str, *logits: Tensor) -> tuple[Tensor, ...]:
    """A node's edges compete across relations."""
    if isinstance(eids, Tensor):
        raise ValueError("eids cannot be given for a graph with several relations")
    groups: dict[int, list[int]] = {}
    for relation in range(index.number_of_etypes()):
        groups.setdefault(index.metagraph.find_edge(relation)[norm_by == "dst"], []).append(relation)
    outs: dict[int, Tensor] = {}
    for relations in groups.values():
        parts = [logits[relation] for relation in relations]
        scores = edge_softmax(joined(index, relations, norm_by, parts[0].device), torch.cat(parts))
        outs.update(zip(relations, scores.split(list(map(len, parts))), strict=True))
    return _Together.apply(*(outs[relation] for relation in sorted(outs)))


def _segment_reduce(op: str, x: Tensor, offsets: Tensor) -> Tensor:
    return segment_reduce(offsets.cpu().diff(), x, op)


def _segment_mm(a: Tensor, b: Tensor, seglen_a: Tensor) -> Tensor:
    """This and `_gather_mm` are dense, but DGL would hand an NPU's tensors to its own library."""
    return torch.cat([rows @ weight for rows, weight in zip(a.split(seglen_a.tolist()), b, strict=False)])


def _gather_mm(a: Tensor, b: Tensor, idx_a: Tensor | None = None, idx_b: Tensor | None = None) -> Tensor:
    a, b = (x if ids is None else x.index_select(0, ids) for x, ids in ((a, idx_a), (b, idx_b)))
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
