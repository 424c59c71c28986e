"""DGL's `DataLoader` with an NPU for its device. The host samples."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ops_ascend.dgl_bridge.npu_graphs import CPU, move, npu_of

# Ways to speed up copies to a GPU, which DGL refuses for any other device. They change no batch.
_FOR_CUDA = ("use_uva", "pin_prefetcher", "use_prefetch_thread", "use_alternate_streams")


def _loader(original: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(original)

    @functools.wraps(original)
    def construct(*args: Any, **kwargs: Any) -> None:
        call = signature.bind(*args, **kwargs)
        given = call.arguments
        device = getattr(given["graph"], "device", CPU) if given.get("device") is None else given["device"]
        if torch.device(device).type == "npu":
            given["device"] = torch.empty(0, device=device).device
            if npu_of(given["graph"]):
                if given.get("kwargs", {}).get("num_workers"):
                    raise ValueError("num_workers must be 0 if the graph is on the NPU")
            elif given.get("use_uva"):  # ids may then lie on the device, in the sampler too
                given["graph_sampler"] = sampler = copy.copy(given["graph_sampler"])
                vars(sampler).update(move(vars(sampler), CPU))
                given["indices"] = move(given["indices"], CPU)
            for name in _FOR_CUDA:
                given.pop(name, None)
        original(*call.args, **call.kwargs)

    return construct


def _fetch(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fetch(self: Any, indices: Tensor, device: Any, pin_memory: bool = False, **kwargs: Any) -> Tensor:
        if not npu_of((self.storage, indices)):
            return original(self, indices, device, pin_memory, **kwargs)
        rows: Tensor = self.storage.index_select(0, indices.to(self.storage.device))
        return rows.to(device, **kwargs)

    return fetch


HOOKS: dict[str, Callable[[Any], Any]] = {
    "dgl.dataloading.dataloader:DataLoader.__init__": _loader,
    "dgl.storages.pytorch_tensor:PyTorchTensorStorage.fetch": _fetch,
}
