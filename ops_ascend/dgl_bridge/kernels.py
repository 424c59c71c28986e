"""Replacements for DGL's internal entry points to its kernels, which call our operators.

Each replacement keeps the parameter names of the function that it replaces. There `gidx` and `g` are a graph index, the
object in which DGL keeps a graph's structure. A `_hetero` function takes all relations of a graph at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.backends.layout import present
from ops_ascend.dgl_bridge.conversions import merged_graph, relation_graph
from ops_ascend.dgl_bridge.npu_graphs import find_npu
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.autocast import is_autocasting, widest_dtype
from ops_ascend.operators.broadcast import without_base
from ops_ascend.operators.ids import select_ids
from ops_ascend.operators.sddmm import gsddmm
from ops_ascend.operators.segment import segment_reduce
from ops_ascend.operators.softmax import edge_softmax
from ops_ascend.operators.spmm import gspmm, reduce_messages
from ops_ascend.operators.transforms import exclude_from_compile
from ops_ascend.runtime.patches import copy_function

ALL_EDGES = "__ALL__"  # DGL's value of `eids` for every edge


def _call_with_dgl_casts(function: Callable[..., Tensor], op: str, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
    """Return `function(device, lhs, rhs)`, with None for an operand that `op` does not use, and with DGL's autocast.

    Under autocast on an accelerator, DGL casts operands to the lower precision. On a CPU it does not, and the wider
    dtype wins.
    """
    if op == "copy_rhs":
        lhs = None
    elif op == "copy_lhs":
        rhs = None
    device = present(lhs, rhs).device
    if not is_autocasting(device.type):
        return function(device, lhs, rhs)
    dtype = widest_dtype(*(x for x in (lhs, rhs) if x is not None))
    if device.type != "cpu" and dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device.type)
    with torch.autocast(device.type, enabled=False):
        lhs = None if lhs is None else lhs.to(dtype)
        rhs = None if rhs is None else rhs.to(dtype)
        return function(device, lhs, rhs)


def _without_division(op: str, rhs: Any) -> tuple[str, Tensor | None]:
    """Turn "div" into "mul" by the reciprocal, as DGL does. The backward pass then does not need `rhs` unchanged."""
    if op == "div":
        return "mul", 1.0 / rhs
    return op, rhs


def _relation_spmm(
    spmm: Callable[..., Tensor], gidx: Any, relation: int, op: str, reduce: str, lhs: Tensor | None, rhs: Tensor | None
) -> Tensor:
    """Run `spmm`, which is `gspmm` or `reduce_messages`, on one relation."""
    op, rhs = _without_division(op, rhs)

    def run(device: torch.device, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
        return without_base(spmm(relation_graph(gidx, relation, device), op, reduce, lhs, rhs))

    return _call_with_dgl_casts(run, op, lhs, rhs)


def _relation_sddmm(
    gidx: Any, relation: int, op: str, lhs: Tensor | None, rhs: Tensor | None, lhs_target: str, rhs_target: str
) -> Tensor:
    op, rhs = _without_division(op, rhs)

    def run(device: torch.device, lhs: Tensor | None, rhs: Tensor | None) -> Tensor:
        return without_base(gsddmm(relation_graph(gidx, relation, device), op, lhs, rhs, lhs_target, rhs_target))

    return _call_with_dgl_casts(run, op, lhs, rhs)


def _softmax_with_dgl_casts(g: Graph, logits: Tensor, norm_by: str) -> Tensor:
    def run(device: torch.device, logits: Tensor, unused: None) -> Tensor:
        return edge_softmax(g, logits, norm_by)

    return _call_with_dgl_casts(run, "copy_lhs", logits, None)


def _gspmm(gidx: Any, op: str, reduce_op: str, lhs_data: Tensor | None, rhs_data: Tensor | None) -> Tensor:
    return _relation_spmm(gspmm, gidx, 0, op, reduce_op, lhs_data, rhs_data)


def _gsddmm(
    gidx: Any, op: str, lhs_data: Tensor | None, rhs_data: Tensor | None, lhs_target: str = "u", rhs_target: str = "v"
) -> Tensor:
    return _relation_sddmm(gidx, 0, op, lhs_data, rhs_data, lhs_target, rhs_target)


def _edge_softmax(gidx: Any, logits: Tensor, eids: Any = ALL_EDGES, norm_by: str = "dst") -> Tensor:
    g = relation_graph(gidx, 0, logits.device)
    if isinstance(eids, Tensor):  # only these edges take part
        src, dst = (select_ids(nodes, eids.to(g.device)) for nodes in g.edges())
        g = Graph(src, dst, g.num_src, g.num_dst)
    return _softmax_with_dgl_casts(g, logits, norm_by)


class _JoinOutputs(torch.autograd.Function):
    """The identity on several tensors, which makes them the outputs of one autograd node, as they are in DGL.

    The inputs of a relation whose output the loss does not use then get a gradient of zeros, and not None.
    """

    @staticmethod
    def forward(ctx: Any, *outputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(output.detach() for output in outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        return grads


def _gspmm_hetero(g: Any, op: str, reduce_op: str, lhs_len: int, *data: Tensor | None) -> tuple[Tensor, ...]:
    """Reduce the messages of all relations, and return a result for each node type. It is empty if no relation enters.

    `data` has `lhs_len` node features, by node type, and then the edge features, by relation.
    """
    by_node_type: dict[int, Tensor] = {}
    for relation in range(g.number_of_etypes()):
        src_type, dst_type = g.metagraph.find_edge(relation)
        # Not `gspmm`: the zeros that it gives for a relation with no edges could win "max" or "min" below.
        out = _relation_spmm(reduce_messages, g, relation, op, reduce_op, data[src_type], data[lhs_len + relation])
        if dst_type in by_node_type:
            out = _combine_relations(reduce_op, by_node_type[dst_type], out)
        by_node_type[dst_type] = out
    outputs = [by_node_type.get(node_type, torch.tensor([])) for node_type in range(g.number_of_ntypes())]
    return _JoinOutputs.apply(*outputs)


def _combine_relations(reduce: str, earlier: Tensor, later: Tensor) -> Tensor:
    """Reduce the results of two relations into the same node type. In a tie the earlier one gets the whole gradient."""
    if reduce == "sum":
        return earlier + later
    later_wins = later > earlier if reduce == "max" else later < earlier
    return torch.where(later_wins, later, earlier)


def _gsddmm_hetero(
    g: Any, op: str, lhs_len: int, lhs_target: str = "u", rhs_target: str = "v", *data: Tensor | None
) -> tuple[Tensor, ...]:
    """Compute a value on each edge, and return a result for each relation.

    `data` has `lhs_len` left operands and then the right ones, each by node type or by relation as its target says.
    """
    outputs = []
    for relation in range(g.number_of_etypes()):
        src_type, dst_type = g.metagraph.find_edge(relation)
        index_of_target = {"u": src_type, "v": dst_type, "e": relation}
        lhs = None if op == "copy_rhs" else data[index_of_target[lhs_target]]
        rhs = None if op == "copy_lhs" else data[lhs_len + index_of_target[rhs_target]]
        outputs.append(_relation_sddmm(g, relation, op, lhs, rhs, lhs_target, rhs_target))
    return _JoinOutputs.apply(*outputs)


def _edge_softmax_hetero(gidx: Any, eids: Any = ALL_EDGES, norm_by: str = "dst", *logits: Tensor) -> tuple[Tensor, ...]:
    """Compute one softmax over each node's edges in all relations together, and return a result for each relation."""
    if isinstance(eids, Tensor):
        raise ValueError("eids cannot be given for a graph with several relations")
    relations_by_node_type: dict[int, list[int]] = {}
    for relation in range(gidx.number_of_etypes()):
        src_type, dst_type = gidx.metagraph.find_edge(relation)
        node_type = dst_type if norm_by == "dst" else src_type
        relations_by_node_type.setdefault(node_type, []).append(relation)

    by_relation: dict[int, Tensor] = {}
    for relations in relations_by_node_type.values():
        parts = [logits[relation] for relation in relations]
        g = merged_graph(gidx, relations, norm_by, parts[0].device)
        probabilities = _softmax_with_dgl_casts(g, torch.cat(parts), "dst")
        split_probabilities = probabilities.split([len(part) for part in parts])
        by_relation.update(zip(relations, split_probabilities, strict=True))
    return _JoinOutputs.apply(*(by_relation[relation] for relation in sorted(by_relation)))


def _segment_reduce(op: str, x: Tensor, offsets: Tensor) -> Tensor:
    return without_base(segment_reduce(offsets.cpu().diff(), x, op))


# The next two are dense products and need no kernel of ours. DGL would hand an NPU's tensors to its own library.


def _segment_mm(A: Tensor, B: Tensor, seglen_A: Tensor) -> Tensor:
    """Multiply the k-th segment of A's rows, of length seglen_A[k], by the matrix B[k]."""
    segments = A.split(seglen_A.tolist())
    return torch.cat([segment @ weight for segment, weight in zip(segments, B, strict=False)])


def _gather_mm(A: Tensor, B: Tensor, idx_A: Tensor | None = None, idx_B: Tensor | None = None) -> Tensor:
    """Return out[k] = A[idx_A[k]] @ B[idx_B[k]]. An index that is None stands for k itself."""
    vectors = A if idx_A is None else A.index_select(0, idx_A)
    matrices = B if idx_B is None else B.index_select(0, idx_B)
    return without_base(torch.bmm(vectors.unsqueeze(1), matrices).squeeze(1))


def _replace_with(replacement: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a hook that puts `replacement` in the place of one of DGL's functions, except under `torch.jit.trace`.

    A trace cannot record our kernels, so it gets DGL's. `torch.compile` breaks its graph at either.
    """
    uncompiled_replacement = exclude_from_compile(replacement)

    def hook(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(replacement)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not torch.jit.is_tracing():
                return uncompiled_replacement(*args, **kwargs)
            if find_npu((args, kwargs)):
                raise RuntimeError("torch.jit.trace cannot record the DGL bridge's kernels. Trace the model on the CPU")
            return original(*args, **kwargs)

        return copy_function(call)

    return hook


HOOKS = {
    "dgl.ops.spmm:gspmm_internal": _replace_with(_gspmm),
    "dgl.ops.spmm:gspmm_internal_hetero": _replace_with(_gspmm_hetero),
    "dgl.ops.sddmm:gsddmm_internal": _replace_with(_gsddmm),
    "dgl.ops.sddmm:gsddmm_internal_hetero": _replace_with(_gsddmm_hetero),
    "dgl.ops.edge_softmax:edge_softmax_internal": _replace_with(_edge_softmax),
    "dgl.ops.edge_softmax:edge_softmax_hetero_internal": _replace_with(_edge_softmax_hetero),
    "dgl.backend:segment_reduce": _replace_with(_segment_reduce),
    "dgl.backend:segment_mm": _replace_with(_segment_mm),
    "dgl.backend:gather_mm": _replace_with(_gather_mm),
}
