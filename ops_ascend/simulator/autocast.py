"""`torch.autocast("npu")` for the simulated NPU, with the casts that torch_npu makes."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

# The operators in torch_npu's autocast lists that graph networks use, by the dtype that their operands are cast to:
# autocast's own, float32, or the widest among the operands.
OPERATORS_BY_RULE = {
    "lower": (
        "addbmm addmm addmv baddbmm bmm conv1d conv2d einsum gru_cell linear lstm_cell matmul mm mv prelu "
        "scaled_dot_product_attention"
    ),
    "float32": (
        "binary_cross_entropy_with_logits cdist cosine_similarity cumsum exp expm1 group_norm huber_loss kl_div "
        "l1_loss layer_norm linalg_vector_norm log log1p log_softmax.int logsumexp mse_loss nll_loss pdist "
        "pow.Tensor_Scalar pow.Tensor_Tensor prod prod.dim_int reciprocal rsqrt smooth_l1_loss softmax.int softplus "
        "sum sum.dim_IntList"
    ),
    "widest": "addcdiv addcmul bilinear dot index_put scatter_add tensordot",
}


def _is_npu_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.device.type == "npu" and value.is_floating_point()


def _call_with_casts(func: Any, rule: str, *args: Any, **kwargs: Any) -> Any:
    """Call the aten operator `func` with its float tensors on the NPU cast as `rule` says."""
    dtype = torch.get_autocast_dtype("npu")
    if rule == "float32":
        dtype = torch.float32
    elif rule == "widest":
        operand_dtypes = {x.dtype for x in tree_leaves((args, kwargs)) if _is_npu_float(x)}
        if operand_dtypes != {dtype}:
            dtype = torch.float32
    with torch.autocast("npu", enabled=False):
        args, kwargs = tree_map(lambda x: x.to(dtype) if _is_npu_float(x) else x, (args, kwargs))
        return func(*args, **kwargs)


def register(aten_library: torch.library.Library, fallback_library: torch.library.Library) -> None:
    """Make `torch.autocast("npu")` cast operands on the simulated NPU as torch_npu does on a real one.

    Args:
        aten_library: torch's "aten" library, which gets a casting version of each operator in `OPERATORS_BY_RULE`.
        fallback_library: torch's "_" library, which gets the rule that all other operators cast nothing.
    """
    fallback_library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for rule, operators in OPERATORS_BY_RULE.items():
        for operator in operators.split():
            name, _, overload = operator.partition(".")
            func = getattr(getattr(torch.ops.aten, name), overload or "default")
            aten_library.impl(func, functools.partial(_call_with_casts, func, rule), "AutocastPrivateUse1")
