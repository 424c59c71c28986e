"""What torch_npu adds beside plain operators: autocast, recurrent cells and pinned memory."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
# Those of torch_npu's autocast lists that graph networks use.
LOWER = (
    "addbmm addmm addmv baddbmm bmm conv1d conv2d einsum gru_cell linear lstm_cell matmul mm mv prelu "
    "scaled_dot_product_attention"
)
FLOAT32 = (
    "binary_cross_entropy_with_logits cdist cosine_similarity cumsum exp expm1 group_norm huber_loss kl_div l1_loss "
    "layer_norm linalg_vector_norm log log1p log_softmax.int logsumexp mse_loss nll_loss pdist pow.Tensor_Scalar "
    "pow.Tensor_Tensor prod prod.dim_int reciprocal rsqrt smooth_l1_loss softmax.int softplus sum sum.dim_IntList"
)
WIDEST = "addcdiv addcmul bilinear dot index_put scatter_add tensordot"
_pinned: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def _is_cast(x: object) -> bool:
    return isinstance(x, Tensor) and x.device.type == "npu" and x.is_floating_point()


def _autocast(func: Any, listed: str, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("npu")
    if listed != LOWER:
        kinds = {x.dtype for x in tree_leaves((args, kwargs)) if _is_cast(x)}
        dtype = dtype if listed == WIDEST and kinds == {dtype} else torch.float32
    with torch.autocast("npu", enabled=False):
        args, kwargs = tree_map(lambda x: x.to(dtype) if _is_cast(x) else x, (args, kwargs))
        return func(*args, **kwargs)


def _gru_cell(x: Tensor, state: Tensor, w_x: Tensor, w_state: Tensor, b_x: Any = None, b_state: Any = None) -> Tensor:
    given, held = (aten.linear(*parts).chunk(3, 1) for parts in ((x, w_x, b_x), (state, w_state, b_state)))
    reset, kept = ((given[k] + held[k]).sigmoid() for k in (0, 1))
    return (1 - kept) * (given[2] + reset * held[2]).tanh() + kept * state


def _lstm_cell(x: Tensor, state: Any, w_x: Tensor, w_state: Tensor, b_x: Any = None, b_state: Any = None) -> Any:
    taken, kept, new, shown = (aten.linear(x, w_x, b_x) + aten.linear(state[0], w_state, b_state)).chunk(4, 1)
    cell = kept.sigmoid() * state[1] + taken.sigmoid() * new.tanh()
    return shown.sigmoid() * cell.tanh(), cell


def _pin(x: Tensor, device: object = None) -> Tensor:
    _pinned.add((copy := x.clone()).untyped_storage())
    return copy


def register() -> list[torch.library.Library]:
    """The kernels last as long as the libraries do."""
    library, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for listed in (LOWER, FLOAT32, WIDEST):
        for name, _, overload in (x.partition(".") for x in listed.split()):
            func = getattr(getattr(aten, name), overload or "default")
            library.impl(func, functools.partial(_autocast, func, listed), "AutocastPrivateUse1")
    # torch_npu has recurrent layers of its own. Their formulas in plain operators stand in for them.
    cells = {aten.gru_cell.default: _gru_cell, aten.lstm_cell.default: _lstm_cell}
    for func, formula in (cells | {x: decomposition_table[x] for x in (aten.lstm.input, aten.gru.input)}).items():
        library.impl(func, formula, "AutogradPrivateUse1")
    library.impl("_pin_memory", _pin, "CPU")
    library.impl("is_pinned", lambda x, device=None: x.untyped_storage() in _pinned, "CPU")
    return [library, others]
