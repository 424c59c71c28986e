"""The gathering of a sampled batch's features in PyG's loaders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ops_ascend.backends.cpu.gather import can_gather, gather
from ops_ascend.pyg_bridge.handing_back import try_before_pyg
from ops_ascend.pyg_bridge.tensors import is_id_tensor, is_plain_tensor

MIN_GATHERED_BYTES = 2**22  # a smaller result gets no huge pages, and is not worth compiling a kernel for


def _index_select(_original: Any, value: Any, index: Any, dim: Any) -> Tensor | None:
    """Gather many rows of a matrix on the CPU, as the loaders' `index_select` does. None leaves the call to PyG."""
    if not is_plain_tensor(value) or not is_id_tensor(index, 1) or not (value.is_cpu and index.is_cpu):
        return None
    if dim not in (0, -2) or value.requires_grad or not can_gather(value):
        return None
    if len(index) * value.shape[1] * value.itemsize < MIN_GATHERED_BYTES:
        return None
    if torch.utils.data.get_worker_info() is not None:  # PyG then writes straight into shared memory
        return None
    if index.min() < 0 or index.max() >= len(value):
        return None
    return gather(value, index.long().contiguous())


def _wrap_filter_per_worker(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """Make a loader gather features in the main process if some are on an NPU, as PyG does for a GPU."""

    def infer_filter_per_worker(data: Any) -> bool:
        if isinstance(data, Data | HeteroData):
            values = (value for store in data.stores for value in store.values())
            if any(isinstance(value, Tensor) and value.device.type == "npu" for value in values):
                return False
        return original(data)

    return infer_filter_per_worker


HOOKS = {
    "torch_geometric.loader.utils:index_select": try_before_pyg(_index_select),
    "torch_geometric.loader.utils:infer_filter_per_worker": _wrap_filter_per_worker,
}
