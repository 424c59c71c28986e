"""The hooks that keep an NPU's memory away from DGL's C++ library, which knows no such device.

DGL's functions of structure are run on the CPU. Any other call that would hand an NPU's tensor to the library raises.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ops_ascend.dgl_bridge.npu_graphs import find_npu, run_on_host, structure_functions
from ops_ascend.runtime.dgl_import import import_dgl

# Functions that must run on the CPU too, but that `structure_functions` does not list.
_OTHER_HOST_FUNCTIONS = ("dgl.heterograph:_create_compute_graph", "dgl.data.graph_serialize:save_graphs")
# The functions through which a tensor's memory reaches the library.
_TENSOR_EXPORTS = (
    "dgl.backend:zerocopy_to_dgl_ndarray",
    "dgl.backend:zerocopy_to_dgl_ndarray_for_write",
    "dgl.backend:zerocopy_to_dlpack",
)


def _unsupported_error() -> Exception:
    error: Exception = import_dgl().DGLError(
        "this part of DGL runs in its own library, which knows no NPU. Call it with graphs and tensors on the CPU, "
        'and move the result with .to("npu"). If you imported it by name, do so after dgl_bridge.enable()'
    )
    return error


def _refuse_npu_tensors(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if find_npu((args, kwargs)):
            raise _unsupported_error()
        return original(*args, **kwargs)

    return guarded


def _refuse_npu_device(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def to_dgl_context(ctx: Any) -> Any:
        if torch.device(ctx).type == "npu":
            raise _unsupported_error()
        return original(ctx)

    return to_dgl_context


def collect_hooks() -> dict[str, Callable[[Any], Any]]:
    """Return the patches that keep NPU tensors out of DGL's C++ library. DGL must be imported already.

    Returns:
        A dict from "module:function" to a hook, which takes that function of DGL and returns its replacement. Functions
        that build, change or sample graphs then run on the CPU, and the others raise DGLError for an NPU.
    """
    hooks: dict[str, Callable[[Any], Any]] = {}
    for target in (*structure_functions(), *_OTHER_HOST_FUNCTIONS):
        hooks[target] = run_on_host
    for target in _TENSOR_EXPORTS:
        hooks[target] = _refuse_npu_tensors
    hooks["dgl.utils:to_dgl_context"] = _refuse_npu_device
    return hooks
