"""DGL's functions of structure run on the host. Whatever else would hand an NPU's memory to its library is stopped."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ops_ascend.dgl_bridge.npu_graphs import npu_of, on_host, structure_functions
from ops_ascend.runtime.dgl_import import import_dgl

_INNER = "dgl.heterograph:_create_compute_graph", "dgl.data.graph_serialize:save_graphs"
_TO_THE_LIBRARY = "zerocopy_to_dgl_ndarray", "zerocopy_to_dgl_ndarray_for_write", "zerocopy_to_dlpack"


def _refusal() -> Exception:
    error: Exception = import_dgl().DGLError(
        "this part of DGL runs in its own library, which knows no NPU. Call it with graphs and tensors on the CPU, "
        'and move the result with .to("npu"). If you imported it by name, do so after dgl_bridge.enable()'
    )
    return error


def _guarded(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if npu_of((args, kwargs)):
            raise _refusal()
        return original(*args, **kwargs)

    return guarded


def _context(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def to_dgl_context(ctx: Any) -> Any:
        if torch.device(ctx).type == "npu":
            raise _refusal()
        return original(ctx)

    return to_dgl_context


def hooks() -> dict[str, Callable[[Any], Any]]:
    guards = {f"dgl.backend:{name}": _guarded for name in _TO_THE_LIBRARY}
    return dict.fromkeys((*structure_functions(), *_INNER), on_host) | guards | {"dgl.utils:to_dgl_context": _context}
