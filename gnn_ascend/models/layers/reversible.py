"""Recompute a residual layer's input in the backward pass, as its output minus its update, in place of keeping it.

In a stack of such layers, only the last one's input stays in memory (Gomez et al., NeurIPS 2017). The recomputed values
differ from the first ones by rounding alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakIdKeyDictionary

Undo = Callable[[Tensor], Tensor]  # takes a layer's output, and returns its input

_inputs_in_use = WeakIdKeyDictionary()  # the input of a layer that is running -> its `LayerInput`
_earlier_layers = WeakIdKeyDictionary()  # a layer's output -> its `LayerInput`, its `Undo`, and the output's version


class LayerInput:
    """Holds a layer's (nodes, width) input for the backward pass, until the next layer's input can stand for it."""

    def __init__(self, x: Tensor) -> None:
        self._values: Tensor | None = x.detach()
        self._version = x._version
        self._recipe: tuple[Undo, LayerInput] | None = None

    def values(self) -> Tensor:
        """Return the input, which is recomputed at the first call if it was dropped."""
        if self._values is None:
            assert self._recipe is not None
            undo, next_input = self._recipe
            self._values = undo(next_input.values())
            self._version = self._values._version
            self._recipe = None  # which frees the next layer's input
        if self._values._version != self._version:
            raise RuntimeError("a tensor that a graph layer's gradient needs has been changed in place")
        return self._values

    def drop(self, undo: Undo, next_input: LayerInput) -> None:
        """Free the input, since `undo` can compute it from the next layer's."""
        self._values = None
        self._recipe = (undo, next_input)


@contextmanager
def layer_input(x: Tensor) -> Iterator[LayerInput]:
    """Run a residual layer so that its input `x` can later be freed, and recomputed for the backward pass.

    Inside the `with` block, linear layers save the yielded `LayerInput` for their gradients, in place of `x` itself.
    The caller passes that object to `offer_undo`, with the layer's output and a function that recovers `x` from it.
    When the next layer enters this block with that output unchanged, `x` is freed.
    """
    held = _inputs_in_use[x] = LayerInput(x)
    if x in _earlier_layers:
        earlier_input, undo, version = _earlier_layers.pop(x)
        if x._version == version:
            earlier_input.drop(undo, held)
    try:
        yield held
    finally:
        _inputs_in_use.pop(x, None)


def saving_layer_input(x: Tensor) -> AbstractContextManager[None]:
    """Return a context in which autograd saves `x` through its `LayerInput`. It needs `layer_input(x)`."""
    return saved_tensors_hooks(_holder_of, LayerInput.values) if x in _inputs_in_use else nullcontext()


def _holder_of(tensor: Tensor) -> LayerInput:
    held: LayerInput | None = _inputs_in_use.get(tensor)
    return LayerInput(tensor) if held is None else held


def offer_undo(out: Tensor, held: LayerInput, undo: Undo) -> None:
    """Say that `undo(out)` gives the input `held` of the layer whose output is `out`."""
    _earlier_layers[out] = (held, undo, out._version)
