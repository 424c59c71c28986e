"""DGL's `DataLoader` with an NPU as its device. Sampling runs on the CPU, and batches are delivered to the NPU."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.dgl_bridge.npu_graphs import CPU, find_npu, move, with_device_index

# Options that speed up copies to a GPU, and that DGL refuses for any other device. They change no batch.
_CUDA_ONLY_OPTIONS = ("use_uva", "pin_prefetcher", "use_prefetch_thread", "use_alternate_streams")


def _wrap_loader_init(original: Callable[..., None]) -> Callable[..., None]:
    """Make `DataLoader.__init__` accept an NPU, given as `device` or as the graph's own."""
    signature = inspect.signature(original)

    @functools.wraps(original)
    def __init__(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        device = call.arguments.get("device")
        if device is None:
            device = getattr(call.arguments["graph"], "device", CPU)
        if torch.device(device).type == "npu":
            _adapt_to_npu(call.arguments, device)
        original(*call.args, **call.kwargs)

    return __init__


def _adapt_to_npu(arguments: dict[str, Any], device: Any) -> None:
    """Change a `DataLoader`'s arguments, in place, to ones that DGL accepts and that deliver to the NPU `device`."""
    arguments["device"] = with_device_index(device)
    if find_npu(arguments["graph"]):
        if arguments.get("kwargs", {}).get("num_workers"):
            raise ValueError("num_workers must be 0 if the graph is on the NPU")
    elif arguments.get("use_uva"):
        # With this option the graph is on the CPU, but ids may be on the device, in the sampler's attributes too.
        sampler = copy.copy(arguments["graph_sampler"])
        vars(sampler).update(move(vars(sampler), CPU))
        arguments["graph_sampler"] = sampler
        arguments["indices"] = move(arguments["indices"], CPU)
    for option in _CUDA_ONLY_OPTIONS:
        arguments.pop(option, None)


def _wrap_fetch(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make the loader's gathering of feature rows work when the features or the indices are on an NPU."""

    def fetch(self: Any, indices: Tensor, device: Any, pin_memory: bool = False, **kwargs: Any) -> Tensor:
        if not find_npu((self.storage, indices)):
            return original(self, indices, device, pin_memory, **kwargs)
        rows: Tensor = self.storage.index_select(0, indices.to(self.storage.device))
        return rows.to(device, **kwargs)

    return fetch


HOOKS: dict[str, Callable[[Any], Any]] = {
    "dgl.dataloading.dataloader:DataLoader.__init__": _wrap_loader_init,
    "dgl.storages.pytorch_tensor:PyTorchTensorStorage.fetch": _wrap_fetch,
}
