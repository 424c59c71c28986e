"""The check of torch's own operators on an accelerator: each call is repeated on the CPU, from the same inputs.

Comparing two whole steps would raise false alarms: a last bit flips a ReLU or a maximum, and Adam turns the rounding
error of a gradient near 0 into a full step. Here no error passes from one operator to the next, and random operators
are not repeated, so both sides have the same dropout masks.

Only operators whose result is the same on every device are compared. A sort's ties, an eigenvector's sign and the
statistics that a norm saves for its backward pass are not.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from ops_ascend import devices, npu, simulator
from ops_ascend.install import Unavailable
from ops_ascend.parity import TOLERANCE
from ops_ascend.verify.agreement import FLOAT32_EPSILON, difference, largest

# The operators that are compared, by the error that they may have. An in-place form counts as its operator.
# A fraction of each value:
EXACT_TO_ROUNDING = frozenset(
    """
    _to_copy clone cat stack repeat flip constant_pad_nd index index_select gather embedding select_backward
    slice_backward where masked_fill eq ne lt le gt ge amax amin maximum minimum clamp clamp_min clamp_max abs neg sign
    relu threshold_backward leaky_relu leaky_relu_backward mul div reciprocal sqrt rsqrt pow exp linalg_vector_norm
    nll_loss_backward
    """.split()  # noqa: SIM905
)
# A fraction of the sum of the terms' absolute values, since the terms may cancel:
PRODUCTS = frozenset(["mm", "bmm", "addmm", "baddbmm", "mv", "dot"])
SUMS = PRODUCTS | frozenset(
    """
    add sub rsub addcmul addcdiv lerp sum mean cumsum index_add scatter_add embedding_dense_backward nll_loss_forward
    """.split()  # noqa: SIM905
)
# A fraction of the largest value, since each device has its own approximations:
APPROXIMATED = frozenset(
    """
    log log1p expm1 softplus sigmoid tanh elu silu log_sigmoid_forward _softmax _log_softmax logsumexp mse_loss
    binary_cross_entropy_with_logits native_layer_norm native_batch_norm softplus_backward sigmoid_backward
    tanh_backward elu_backward silu_backward _softmax_backward_data _log_softmax_backward_data mse_loss_backward
    """.split()  # noqa: SIM905
)
# A fraction of the change that they make to their first lists of tensors, with the number of those lists:
UPDATES = {"_fused_adamw": 4, "_foreach_add": 1}

APPROXIMATION_ERROR = 1e-3
MAX_VALUES = 2**25  # a call with a larger tensor is not compared. An update is, on a sample of SAMPLED_VALUES
SAMPLED_VALUES = 2**20
MAX_REPEATS = 4  # how often one operator is compared on inputs of the same shapes, so that a long loop stays cheap


def _on_cpu(value: Any) -> Any:
    return value.detach().to("cpu", copy=True) if isinstance(value, Tensor) else value


def _first_tensor(result: Any) -> Any:
    """Return an operator's main result. Any others are what it saves for its backward pass."""
    return result[0] if isinstance(result, tuple | list) else result


def _run_on_copies(func: Any, inputs: Any, change: Callable[[Tensor], Tensor]) -> Tensor:
    """Call an operator on copies of its `(args, kwargs)`, in which `change` has replaced each float tensor."""

    def copy(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return change(value) if value.is_floating_point() else value.clone()

    args, kwargs = tree_map(copy, inputs)
    result: Tensor = _first_tensor(func(*args, **kwargs))
    return result


def _allowed_error(func: Any, name: str, inputs: Any, expected: Tensor, precision: torch.dtype) -> Tensor | float:
    """Return the error that rounding explains in each value of the float result `expected`, or in all of them."""
    args, kwargs = inputs
    dtypes = {x.dtype for x in (expected, *tree_leaves(inputs)) if isinstance(x, Tensor) and x.is_floating_point()}
    tolerance = max(TOLERANCE.get(dtype, math.inf) for dtype in (precision, *dtypes))
    if name in APPROXIMATED:
        # Near 0 the error is absolute, as in log(1 + x). A backward pass multiplies it by the incoming gradient.
        scale = largest(args[0]) if "backward" in name else 1.0
        return max(tolerance, APPROXIMATION_ERROR) * (largest(expected) + scale / 100)
    allowed = tolerance * expected.float().abs() + torch.finfo(expected.dtype).smallest_normal
    if name in SUMS:
        factors = {key: abs(kwargs[key]) for key in ("alpha", "beta", "value") if key in kwargs}
        if name in ("sub", "rsub") and factors:
            factors["alpha"] *= -1
        adding = (args, kwargs | factors)
        magnitudes = _run_on_copies(func, adding, torch.abs).float().abs()
        if name not in PRODUCTS and name not in ("add", "sub"):  # these add in blocks, or have only two terms
            # Each addition may lose half of the last bit, on the device and again on the CPU.
            num_terms = _run_on_copies(func, adding, torch.ones_like).float().abs()
            magnitudes *= 1 + num_terms * (FLOAT32_EPSILON / TOLERANCE[torch.float32])
        allowed += tolerance * magnitudes
    return allowed


def _result_difference(func: Any, name: str, inputs: Any, result: Any, precision: torch.dtype) -> str | None:
    """Repeat a call on the CPU from `inputs`, the copies of its `(args, kwargs)`, and describe any difference."""
    expected = _run_on_copies(func, inputs, torch.clone)
    if not expected.is_floating_point():
        return difference(_first_tensor(result), expected)
    # An infinity gets no finite bound, and so matches anything: some chips give their largest float in its place.
    allowed = _allowed_error(func, name, inputs, expected, precision) + 0 * expected.float()
    return difference(_first_tensor(result).cpu().float(), expected.float(), allowed)


def _sample(value: Any) -> Any:
    """Copy evenly spaced values of a tensor to the CPU. The step is odd, so that they lie in all columns."""
    if not isinstance(value, Tensor) or value.dim() == 0:
        return _on_cpu(value)
    return _on_cpu(value.reshape(-1)[:: value.numel() // SAMPLED_VALUES | 1]).contiguous()


def _update_difference(func: Any, name: str, inputs: Any, updated: Any) -> str | None:
    """Repeat an update of lists of tensors on the CPU, from samples of its `(args, kwargs)`, and compare the changes.

    For Adam these are the changes of the weights and of both moments, from the very same gradients.
    """
    args, kwargs = inputs
    num_lists = UPDATES[name]
    old_values = [tensor.clone() for tensor in tree_leaves(args[:num_lists])]
    func(*args, **kwargs)
    new_values = zip(tree_leaves(args[:num_lists]), tree_leaves(updated[:num_lists]), strict=True)
    for old, (expected, actual) in zip(old_values, new_values, strict=True):
        allowed: Tensor | float = 0.0
        if expected.is_floating_point():
            rounding = 4 * max(torch.finfo(expected.dtype).eps, FLOAT32_EPSILON) * expected.abs()
            allowed = APPROXIMATION_ERROR * largest(expected - old) + rounding
        problem = difference(_sample(actual), expected, allowed)
        if problem:
            return problem
    return None


class TorchCheck(TorchDispatchMode):
    """Within a `with` block, compares torch's operators on `device` with the CPU, in backward passes too.

    It changes no result. An operator that disagrees raises Unavailable.

    Attributes:
        compared: the number of calls that have been compared, by the operator's name.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.compared: Counter[str] = Counter()
        self._calls_by_shapes: Counter[tuple] = Counter()
        # The best that is asked of any result. No NPU has float64, and an older one may take shortcuts in float16.
        self._precision = torch.float16 if npu.is_before_a2(device) else torch.float32
        self._names = EXACT_TO_ROUNDING | SUMS | APPROXIMATED | set(UPDATES)
        if not devices.multiplies_in_float32(device):  # small factors may then vanish, so no bound holds
            self._names -= PRODUCTS

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler at the first call, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        if func.namespace != "aten" or name not in self._names or not self._is_due(func, name, args, kwargs):
            return func(*args, **kwargs)

        with simulator.unwatched():
            inputs = tree_map(_sample if name in UPDATES else _on_cpu, (args, kwargs))
        result = func(*args, **kwargs)
        with simulator.unwatched():
            try:
                if name in UPDATES:
                    problem = _update_difference(func, name, inputs, args)
                else:
                    problem = _result_difference(func, name, inputs, result, self._precision)
            except RuntimeError:  # the CPU lacks this operator for these types, so the call is not counted
                return result
        if problem:
            raise Unavailable(torch_refusal(f"torch's operator {func}", self.device, problem))
        self.compared[name] += 1
        return result

    def _is_due(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
        """Return whether to compare this call of a listed operator, and count it if so."""
        # The first is a copy between devices. In the second, a quotient's last bit decides the result.
        if kwargs.get("device") is not None or kwargs.get("rounding_mode") is not None:
            return False
        tensors = [value for value in tree_leaves((args, kwargs)) if isinstance(value, Tensor)]
        if not any(tensor.device == self.device for tensor in tensors):
            return False
        if any(tensor.layout != torch.strided or tensor.is_complex() for tensor in tensors):
            return False
        if name not in UPDATES and max(tensor.numel() for tensor in tensors) > MAX_VALUES:
            return False
        shapes = (func, *(tensor.shape for tensor in tensors))
        self._calls_by_shapes[shapes] += 1
        return self._calls_by_shapes[shapes] <= MAX_REPEATS


def torch_refusal(what: str, device: torch.device, problem: str) -> str:
    """Return the message for work of torch's own, `what`, that is wrong on `device`. No back end avoids such work."""
    return (
        f"{what} fails its check on {devices.label(device)} ({problem}). The fault is in the device's torch, which "
        "every back end uses. `python -m ops_ascend.doctor` lists the releases that belong together; please report "
        "its output. device=cpu avoids the fault."
    )
