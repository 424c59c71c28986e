"""The ranks of a job under torchrun. With one rank, every exchange does nothing."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gnn_ascend.errors import InputError
from ops_ascend import devices, npu
from ops_ascend.runtime.host_memory import empty_like
from trainer.parallel.heartbeat import watched

S = TypeVar("S")
T = TypeVar("T")
PATIENCE = timedelta(days=1)  # one rank may prepare data for hours. A dead one is found by its heartbeat


@cache
def _host_group() -> Any:
    """For what is in the hosts' memory. Waiting there holds up no device."""
    return None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo", timeout=PATIENCE)


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this rank writes the run folder."""
        return self.rank == 0

    @property
    def on_this_host(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.size > 1 else 1

    def share(self, count: int, rank: int | None = None) -> slice:
        """A rank's part of `count` things. Parts differ by at most one."""
        rank = self.rank if rank is None else rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, _host_group())
        return values

    def decide(self, value: T) -> T:
        """The first rank's value, on every rank. Ranks that each acted on their own could part ways, and hang."""
        return self.gather(value)[0]

    def together(self, work: Callable[[], T], advice: str = "") -> T:
        """Bad input on any rank stops them all with its message. `advice` is for when others had none."""
        try:
            result, problem = work(), None
        except InputError as error:
            if self.size == 1:
                raise
            problem = str(error)
        problems = self.gather(problem and (problem, socket.gethostname()))
        for rank, (text, host) in ((rank, x) for rank, x in enumerate(problems) if x):
            raise InputError(text if all(problems) or not advice else f"rank {rank}, on {host}: {text}. {advice}")
        return result

    def in_turns(self, things: Iterable[S], work: Callable[[S], T]) -> Iterator[T]:
        """Ranks take the things in turn. The first gets every result, in order, and the others none."""
        things = iter(things)
        while turn := list(itertools.islice(things, self.size)):
            results: list[Any] = [work(turn[self.rank]) if self.rank < len(turn) else None] * self.size
            if self.size > 1:
                dist.gather_object(results[0], results if self.is_main else None, 0, _host_group())
            yield from results[: len(turn) * self.is_main]

    def to_first(self, tensor: Tensor, rank: int) -> Tensor:
        """Fill the first rank's tensor on the host with that rank's. Only those two call it."""
        if rank and self.is_main:
            dist.recv(tensor, rank, _host_group())
        elif rank:
            dist.send(tensor, 0, _host_group())
        return tensor

    def copy_from_first(self, tensor: Tensor) -> None:
        if self.size > 1 and tensor.numel():
            dist.broadcast(tensor, 0)

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.SUM, self._group(tensor))
        return tensor

    def _group(self, tensor: Tensor) -> Any:
        return _host_group() if tensor.device.type == "cpu" else None

    def swap(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send each rank that many of the rows, in turn, and return what they sent here."""
        if self.size == 1:
            return rows
        # HCCL is not known to take an empty buffer, so an idle rank sends itself a zero.
        if idle := not (sum(sent) and sum(received)):
            before = sum(sent[: self.rank])
            rows = torch.cat([rows[:before], rows.new_zeros(1, *rows.shape[1:]), rows[before:]])
            sent, received = ([n + (other == self.rank) for other, n in enumerate(x)] for x in (sent, received))
        out, own = empty_like(rows, sum(received)), sum(received[: self.rank])
        dist.all_to_all_single(out, rows.contiguous(), received, sent, self._group(rows))
        return torch.cat([out[:own], out[own + 1 :]]) if idle else out

    def swap_counts(self, sent: list[int]) -> list[int]:
        """Tell each rank a number, and return what each one told this rank."""
        return self.swap(torch.tensor(sent), [1] * self.size, [1] * self.size).tolist()

    def start_gathering(self, part: Tensor) -> Callable[[], Tensor]:
        """All ranks' equal parts, end to end. Work may go on until the result is called for."""
        if self.size == 1:
            return lambda: part
        whole = empty_like(part, self.size * len(part))
        if part.device.type == "cpu":  # gloo's own would go through a second copy of the whole
            whole.chunk(self.size)[self.rank].copy_(part)
            pending = self._post([part.contiguous()] * self.size, whole.chunk(self.size))
        else:
            pending = [dist.all_gather_into_tensor(whole, part.contiguous(), None, True)]
        return lambda: _after(pending, whole)

    def start_summing(self, whole: Tensor) -> Callable[[], Tensor]:
        """Likewise, this rank's equal part of the sum of all ranks' tensors."""
        if self.size == 1:
            return lambda: whole
        if whole.device.type != "cpu":
            part = whole.new_empty(len(whole) // self.size, *whole.shape[1:])
            pending = [dist.reduce_scatter_tensor(part, whole, dist.ReduceOp.SUM, None, True)]
            return lambda: _after(pending, part)
        parts = whole.chunk(self.size)  # gloo's own would send twice as much
        terms = [x if rank == self.rank else empty_like(x) for rank, x in enumerate(parts)]
        pending, others = self._post(parts, terms), terms[: self.rank] + terms[self.rank + 1 :]
        return lambda: functools.reduce(Tensor.add_, _after(pending, others)).add_(parts[self.rank])

    def _post(self, sent: Sequence[Tensor], received: Sequence[Tensor]) -> list[Any]:
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        pending = [dist.irecv(received[rank], rank, _host_group()) for rank in others]
        return pending + [dist.isend(sent[rank], rank, _host_group()) for rank in others]


class Swap(torch.autograd.Function):
    """`World.swap` with a gradient, which is the exchange back."""

    @staticmethod
    def forward(ctx: Any, world: World, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        ctx.world, ctx.sizes = world, (received, sent)
        return world.swap(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None, None]:
        return None, Swap.apply(ctx.world, grad, *ctx.sizes), None, None


def _after(pending: list[Any], result: T) -> T:
    for work in pending:
        work.wait()
    return result


def choose_device(name: str, backend: str) -> torch.device:
    try:
        return devices.choose(name, kernels=backend == "auto", index=int(os.environ.get("LOCAL_RANK", 0)))
    except npu.Unavailable as error:
        raise InputError(str(error)) from None


def _attempt(store: dist.Store, rank: int, size: int) -> str:
    """A new name that all ranks share. After a restart, torchrun's store still has the dead ranks' addresses.

    Hosts count their restarts apart, so each rank asks the first one, under a key that nobody has used.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"asks/{rank}", own)
        name = store.get(own).decode()
        store.add(f"{name}/told", 1)
        return name
    while store.add(f"{own}/told", 0) < size - 1:
        for other in range(1, size):
            store.set(store.get(f"asks/{other}").decode(), own)
        time.sleep(0.01)
    return own


@contextmanager
def join(device_name: str, backend: str) -> Iterator[World]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size > 1 and ":" in device_name:
        raise InputError(f"device={device_name} is one device; under torchrun use npu, cuda or cpu")
    device = choose_device(device_name, backend)
    if size == 1:
        yield World(device)
        return
    if not dist.is_initialized():  # one group serves every run of the process
        kind = "cpu" if npu.is_simulated(device) else device.type
        wire = "cpu:gloo,npu:gloo" if kind != device.type else {"npu": "hccl", "cuda": "nccl", "cpu": "gloo"}[kind]
        store, rank, _ = next(dist.rendezvous("env://"))
        store = dist.PrefixStore(_attempt(store, rank, size), store)
        dist.init_process_group(wire, None, PATIENCE if kind == "cpu" else None, size, rank, store)
        atexit.register(dist.destroy_process_group)
    world = World(device, dist.get_rank(), size)
    with watched(world.rank, size, world.decide(uuid.uuid4().hex)):
        yield world
        world.gather(None)
