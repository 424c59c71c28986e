"""Helpers for tensors that a graph keeps, which must outlive the torch mode in which they were first needed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def cacheable_tensors() -> Iterator[None]:
    """Suspend inference mode and the transforms of `torch.func` within a `with` statement. It gives no value.

    Tensors made in the block are ordinary ones, and so are safe to cache. A tensor made in inference mode or under a
    transform could not be used freely afterwards.
    """
    with torch._C._DisableFuncTorch(), torch.inference_mode(False):
        yield


def unwrap_transforms(tensor: Tensor) -> Tensor:
    """Return `tensor` without the wrappers that `torch.func` puts on it, which hide its memory from kernels."""
    return torch.func.debug_unwrap(tensor)
