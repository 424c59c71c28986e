"""The ranks of a job under torchrun. With one rank, every exchange does nothing."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gnn_ascend.errors import InputError
from ops_ascend.runtime import devices, npu

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this rank writes the run folder."""
        return self.rank == 0

    def share(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of `count` things. Parts differ by at most one."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def decide(self, value: T) -> T:
        """The first rank's value, on every rank. Ranks that each acted on their own could part ways, and hang."""
        return self.gather(value)[0]

    def copy_from_first(self, tensor: Tensor) -> None:
        if self.size > 1 and tensor.numel():
            dist.broadcast(tensor, 0)

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor


def choose_device(name: str, backend: str) -> torch.device:
    try:
        return devices.choose(name, kernels=backend == "auto", index=int(os.environ.get("LOCAL_RANK", 0)))
    except npu.Unavailable as error:
        raise InputError(str(error)) from None


@contextmanager
def join(device_name: str, backend: str) -> Iterator[World]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size > 1 and (":" in device_name or device_name == "npu_sim"):
        raise InputError(f"device={device_name} is one device; under torchrun use npu, cuda or cpu")
    device = choose_device(device_name, backend)
    if size == 1:
        yield World(device)
        return
    if not dist.is_initialized():  # one group serves every run of the process
        dist.init_process_group({"npu": "hccl", "cuda": "nccl", "cpu": "gloo"}[device.type])
        atexit.register(dist.destroy_process_group)
    yield World(device, dist.get_rank(), size)
    dist.barrier()
