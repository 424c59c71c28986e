"""The fusion of a PyG layer's gather, `message` and `aggregate` into one SpMM, where that is sure to give the same.

PyG's `propagate` gathers a row of features for each edge, such as `x_j` from `x`, passes them through the layer's
`message`, and reduces the results. If `message` only scales `x_j`, one SpMM does all that with no tensor of that size.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing, RGCNConv

from ops_ascend.checks import computed_type
from ops_ascend.graph.graph import Graph
from ops_ascend.operators.broadcast import without_base
from ops_ascend.pyg_bridge.arithmetic import reduce_like_pyg
from ops_ascend.pyg_bridge.graphs import edge_index_graph
from ops_ascend.pyg_bridge.handing_back import try_before_pyg
from ops_ascend.pyg_bridge.messages import FactorRecorder, scaled_argument
from ops_ascend.pyg_bridge.standard_steps import function_of, fusable_reducer, is_pyg_propagate
from ops_ascend.pyg_bridge.tensors import has_kernels, is_float_tensor, is_plain_tensor
from ops_ascend.runtime.patches import Patches, is_redirected

# PyG generates a `propagate` for each class of layer, in this method, when it builds the first layer of the class.
_GENERATOR = "torch_geometric.nn:MessagePassing._set_jittable_templates"
TARGETS = (_GENERATOR, "torch_geometric.nn:MessagePassing.propagate", "torch_geometric.nn:MessagePassing._set_size")
_signature = functools.lru_cache(512)(inspect.signature)


def fuse_all_layers(patches: Patches) -> None:
    """Make each `propagate` of PyG's try fusion first: those that exist, and those that PyG generates later."""

    def redirect_propagate(layer_class: type) -> None:
        propagate = vars(layer_class).get("propagate")
        if is_pyg_propagate(propagate) and not is_redirected(propagate):
            patches.redirect(propagate, _with_fusion)

    def wrap_generator(original: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(original)
        def generate(self: Any, *args: Any, **kwargs: Any) -> None:
            original(self, *args, **kwargs)
            redirect_propagate(type(self))

        return generate

    patches.replace_attributes({_GENERATOR: wrap_generator})
    for layer_class in _class_and_subclasses(MessagePassing):
        redirect_propagate(layer_class)


def _class_and_subclasses(cls: Any) -> Iterator[type]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _class_and_subclasses(subclass)


def _propagate(original: Callable[..., Any], layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Compute `original(layer, *args, **kwargs)`, a call of `propagate`, with one SpMM. None leaves it to PyG."""
    # A generated `propagate` names the layer's arguments, and the general one takes them as `kwargs`.
    names = (parameter.name for parameter in _parameters(original))
    arguments = dict(zip(names, args, strict=False)) | kwargs
    edge_index = arguments.pop("edge_index")
    size = arguments.pop("size")
    return _fused_propagate(layer, edge_index, size, arguments)


_with_fusion = try_before_pyg(_propagate)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """List a method's parameters after `self`."""
    return list(_signature(function).parameters.values())[1:]


def _select_arguments(parameters: list[inspect.Parameter], available: dict[str, Any]) -> dict[str, Any] | None:
    """Return the `available` value of each parameter, or None if one needs a value that only PyG can supply."""
    arguments = {}
    for parameter in parameters:
        name = parameter.name
        if name in MessagePassing.special_args or name.endswith(("_i", "_j")):
            return None
        if name in available:
            arguments[name] = available[name]
        elif parameter.default is parameter.empty:
            return None
    return arguments


def _fused_propagate(layer: Any, edge_index: Any, size: Any, kwargs: dict[str, Any]) -> Any:
    """Compute `layer.propagate(edge_index, size, **kwargs)` with one SpMM. Return None if that might differ."""
    message = function_of(layer.message)
    update = function_of(layer.update)
    if message is None or update is None:
        return None
    reduce = fusable_reducer(layer, edge_index)
    if reduce is None:
        return None
    if message is RGCNConv.message and kwargs.get("edge_type_ptr") is None:
        gathered_name: str | None = "x_j"  # which this `message` then returns unchanged
    else:
        gathered_name = scaled_argument(message)
    if gathered_name is None:
        return None

    other_parameters = [parameter for parameter in _parameters(message) if parameter.name != gathered_name]
    message_arguments = _select_arguments(other_parameters, kwargs)
    update_arguments = _select_arguments(_parameters(update)[1:], kwargs)  # the first takes the aggregated messages
    if message_arguments is None or update_arguments is None:
        return None
    features_and_graph = _features_and_graph(layer, edge_index, size, kwargs.get(gathered_name.removesuffix("_j")))
    if features_and_graph is None:
        return None

    # From here on the call is not handed back, since `message` may draw random numbers or change the layer.
    x, g = features_and_graph
    factors = layer.message(**message_arguments, **{gathered_name: FactorRecorder()}).factors
    return layer.update(_aggregate_scaled(layer, g, reduce, x, factors), **update_arguments)


def _features_and_graph(layer: Any, edge_index: Tensor, size: Any, features: Any) -> tuple[Tensor, Graph] | None:
    """Return the sources' features, and the graph along which the layer's messages flow. None leaves the call to PyG.

    `size` and `features` are as `propagate` got them. `features` is one tensor, or a pair for a bipartite graph.
    """
    flipped = layer.flow == "target_to_source"
    src_side = int(flipped)
    if not isinstance(features, tuple | list):
        features = (None, features) if flipped else (features, None)
    elif len(features) != 2:
        return None
    elif flipped and features[0] is not features[1]:
        return None  # PyG's general `propagate` then gathers from the second, and its generated ones from the first
    x = features[src_side]
    if not is_float_tensor(x) or x.device != edge_index.device or not -x.dim() <= layer.node_dim < x.dim():
        return None

    sizes: list[Any] = [None, None] if size is None else list(size)
    for side, side_features in enumerate(features):
        if isinstance(side_features, Tensor):
            layer._set_size(sizes, side, side_features)  # fills the size in, or raises if it differs
    num_src = sizes[src_side]
    num_dst = sizes[1 - src_side]
    if num_dst is None:
        num_dst = num_src
    g = edge_index_graph(edge_index, flipped, num_src, num_dst)
    return None if g is None else (x, g)


def _aggregate_scaled(layer: Any, g: Graph, reduce: str, x: Tensor, factors: tuple[Any, ...]) -> Tensor:
    """Reduce the messages, `x_j` times all the factors, at their destinations, along the layer's `node_dim`."""
    node_dim = layer.node_dim
    weights = None
    if factors:
        weights = _edge_weights(g, x, node_dim, factors)
        if weights is None:  # so build the messages as PyG does
            src, dst = g.edges()
            messages = x.index_select(node_dim, src)
            for factor in factors:
                messages = messages * factor
            return layer.aggregate(messages, dst, dim_size=g.num_dst)
        x = x.to(weights.dtype)
    out = reduce_like_pyg(g, reduce, x.movedim(node_dim, 0), weights)
    return without_base(out.movedim(0, node_dim))


def _edge_weights(g: Graph, x: Tensor, node_dim: int, factors: tuple[Any, ...]) -> Tensor | None:
    """Multiply the factors of `x_j` with each other, into the operand of an SpMM on the features `x`.

    Returns:
        (num_edges, ...) weights in the messages' dtype, which broadcast against `x` with its `node_dim` first. None if
        a factor is no number or plain tensor, adds an axis to the messages, or does not fit them. None also if
        the weights would lose precision or overflow in a half type where PyG's messages do not.
    """
    # torch multiplies a half type by a single number in fp32, and a product of several factors may be out of its range.
    if x.dtype != computed_type(x) and (len(factors) > 1 or getattr(factors[0], "ndim", 0) == 0):
        return None
    dtype = x.dtype
    for factor in factors:
        if is_plain_tensor(factor):
            if factor.dim() > x.dim() or (factor.dim() > 0 and factor.device != x.device):
                return None
        elif not isinstance(factor, int | float):
            return None
        dtype = torch.result_type(torch.empty(0, dtype=dtype, device="cpu"), factor)
    if not has_kernels(dtype, x.device):
        return None

    weights = functools.reduce(torch.mul, (torch.as_tensor(factor, dtype=dtype, device=x.device) for factor in factors))
    # Align the weights with `x_j` as broadcasting would, then give them a first axis with a row for each edge.
    leading_axes = (1,) * (x.dim() - weights.dim())
    weights = weights.reshape(leading_axes + weights.shape).movedim(node_dim, 0)
    feature_axes = zip(weights.shape[1:], x.movedim(node_dim, 0).shape[1:], strict=True)
    if len(weights) not in (1, g.num_edges) or any(a != b and 1 not in (a, b) for a, b in feature_axes):
        return None
    return weights.expand(g.num_edges, *weights.shape[1:])
