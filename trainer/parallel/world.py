"""The ranks of a job under torchrun, and the collectives between them. With one rank, no collective sends anything."""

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
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gnn_ascend.errors import InputError
from ops_ascend import devices, npu
from ops_ascend.runtime.host_memory import empty_like
from trainer.parallel.heartbeat import heartbeat

S = TypeVar("S")
T = TypeVar("T")
# One rank may prepare data for hours while the others wait. A dead rank is found by its heartbeat instead.
HOST_TIMEOUT = timedelta(days=1)
_BACKENDS = {"npu": "hccl", "cuda": "nccl", "cpu": "gloo"}


@functools.cache
def _host_group() -> Any:
    """Return the process group for data in host memory; None is the default group. Waiting in it blocks no device."""
    if dist.get_backend() == "gloo":
        return None
    return dist.new_group(backend="gloo", timeout=HOST_TIMEOUT)


def _group_for(tensor: Tensor) -> Any:
    return _host_group() if tensor.device.type == "cpu" else None


def _wait_then_return(requests: list[Any], result: T) -> T:
    for request in requests:
        request.wait()
    return result


@dataclass(frozen=True)
class World:
    """This process's place among the ranks of a job, with the collectives that all ranks must call together.

    Attributes:
        device: the device that this rank computes on.
        rank: this rank's number, from 0.
        size: the number of ranks.
    """

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, which writes the run folder."""
        return self.rank == 0

    @property
    def local_size(self) -> int:
        """The number of the job's ranks that run on this machine."""
        if self.size == 1:
            return 1
        return int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def even_slice(self, count: int, rank: int | None = None) -> slice:
        """Divide `count` things evenly among the ranks, and return the slice of `rank`, by default of this rank."""
        if rank is None:
            rank = self.rank
        return slice(count * rank // self.size, count * (rank + 1) // self.size)

    def all_gather(self, value: T) -> list[T]:
        """Return every rank's picklable `value`, in rank order, on every rank (all-gather). It is also a barrier."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, _host_group())
        return values

    def broadcast(self, value: T) -> T:
        """Return rank 0's picklable `value` on every rank (broadcast).

        Use it for any decision that could differ between ranks, since ranks that take different branches hang.
        """
        return self.all_gather(value)[0]

    def run_or_fail_all(self, work: Callable[[], T], advice: str = "") -> T:
        """Return `work()`. If it raises InputError on any rank, raise that error on every rank.

        If only some ranks failed and `advice` is given, the message names the first of them and ends with `advice`.
        """
        if self.size == 1:
            return work()
        failure = None
        try:
            result = work()
        except InputError as error:
            failure = (self.rank, socket.gethostname(), str(error))
        failures = [entry for entry in self.all_gather(failure) if entry is not None]
        if not failures:
            return result
        rank, host, message = failures[0]
        if advice and len(failures) < self.size:
            message = f"rank {rank}, on {host}: {message}. {advice}"
        raise InputError(message)

    def map_round_robin(self, things: Iterable[S], work: Callable[[S], T]) -> Iterator[T]:
        """Apply `work` to the `things`, which the ranks take round-robin, and yield all results in order on rank 0.

        Every rank must pass the same things and exhaust the iterator. On the other ranks it yields nothing.
        """
        things = iter(things)
        while turn := list(itertools.islice(things, self.size)):
            results: list[Any] = [None] * self.size
            if self.rank < len(turn):
                results[0] = work(turn[self.rank])
            if self.size > 1:
                dist.gather_object(results[0], results if self.is_main else None, 0, _host_group())
            if self.is_main:
                yield from results[: len(turn)]

    def to_first(self, tensor: Tensor, rank: int) -> Tensor:
        """Send a CPU tensor from `rank` into rank 0's `tensor`, and return `tensor`. Only those two ranks call this."""
        if rank == 0:
            return tensor
        if self.is_main:
            dist.recv(tensor, rank, _host_group())
        else:
            dist.send(tensor, 0, _host_group())
        return tensor

    def broadcast_tensor(self, tensor: Tensor) -> None:
        """Overwrite the tensor on every rank with rank 0's values (broadcast)."""
        if self.size > 1 and tensor.numel():
            dist.broadcast(tensor, 0)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Replace the tensor's values with their sum over all ranks (all-reduce), and return the tensor."""
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.SUM, _group_for(tensor))
        return tensor

    def all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send each rank a consecutive block of `rows`, and return the blocks that arrive, in rank order (all-to-all).

        Args:
            sent: the number of rows for each rank.
            received: the number of rows that each rank sends here; see `exchange_counts`.
        """
        if self.size == 1:
            return rows
        # HCCL is not known to take an empty buffer, so a rank with nothing to send or receive sends itself a zero row.
        needs_padding = sum(sent) == 0 or sum(received) == 0
        if needs_padding:
            start = sum(sent[: self.rank])
            rows = torch.cat([rows[:start], rows.new_zeros(1, *rows.shape[1:]), rows[start:]])
            sent = list(sent)
            received = list(received)
            sent[self.rank] += 1
            received[self.rank] += 1
        arrived = empty_like(rows, sum(received))
        dist.all_to_all_single(arrived, rows.contiguous(), received, sent, _group_for(rows))
        if needs_padding:
            padding_row = sum(received[: self.rank])
            return torch.cat([arrived[:padding_row], arrived[padding_row + 1 :]])
        return arrived

    def exchange_counts(self, sent: list[int]) -> list[int]:
        """Send the number `sent[r]` to each rank r, and return the number that each rank sent to this rank."""
        return self.all_to_all(torch.tensor(sent), [1] * self.size, [1] * self.size).tolist()

    def start_gathering(self, part: Tensor) -> Callable[[], Tensor]:
        """Start an asynchronous all-gather of tensors that have the same shape on every rank.

        Returns:
            A function that waits, and returns the ranks' tensors joined along the first dimension.
        """
        if self.size == 1:
            return lambda: part
        whole = empty_like(part, self.size * len(part))
        if part.device.type == "cpu":  # gloo's all-gather would go through a second copy of the whole
            whole.chunk(self.size)[self.rank].copy_(part)
            requests = self._start_exchange([part.contiguous()] * self.size, whole.chunk(self.size))
        else:
            requests = [dist.all_gather_into_tensor(whole, part.contiguous(), None, True)]
        return lambda: _wait_then_return(requests, whole)

    def start_summing(self, whole: Tensor) -> Callable[[], Tensor]:
        """Start an asynchronous reduce-scatter of a tensor whose length is a multiple of the number of ranks.

        Returns:
            A function that waits, and returns this rank's equal block of rows of the sum over all ranks.
        """
        if self.size == 1:
            return lambda: whole
        if whole.device.type != "cpu":
            part = whole.new_empty(len(whole) // self.size, *whole.shape[1:])
            requests = [dist.reduce_scatter_tensor(part, whole, dist.ReduceOp.SUM, None, True)]
            return lambda: _wait_then_return(requests, part)

        # gloo's reduce-scatter would send twice as much, so each rank receives the others' blocks and adds them.
        blocks = whole.chunk(self.size)
        buffers = [block if rank == self.rank else empty_like(block) for rank, block in enumerate(blocks)]
        requests = self._start_exchange(blocks, buffers)
        from_others = buffers[: self.rank] + buffers[self.rank + 1 :]

        def finish() -> Tensor:
            arrived = _wait_then_return(requests, from_others)
            return functools.reduce(Tensor.add_, arrived).add_(blocks[self.rank])

        return finish

    def _start_exchange(self, outgoing: Sequence[Tensor], incoming: Sequence[Tensor]) -> list[Any]:
        """Start sending `outgoing[r]` to each other rank r, and receiving `incoming[r]`. Return the requests."""
        # Each rank begins with its successor, so that they do not all send to one rank at once.
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        receives = [dist.irecv(incoming[rank], rank, _host_group()) for rank in others]
        sends = [dist.isend(outgoing[rank], rank, _host_group()) for rank in others]
        return receives + sends


class AllToAll(torch.autograd.Function):
    """A differentiable all-to-all exchange of rows between ranks. Its arguments are those of `World.all_to_all`."""

    @staticmethod
    def forward(ctx: Any, world: World, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Send `sent[r]` of the rows to each rank r, and return the `received[r]` rows from each, in rank order."""
        ctx.world = world
        ctx.sent = sent
        ctx.received = received
        return world.all_to_all(rows, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None, None]:
        """Send each row's gradient back to the rank that the row came from."""
        return None, AllToAll.apply(ctx.world, grad, ctx.received, ctx.sent), None, None


def choose_device(name: str, backend: str) -> torch.device:
    """Return this rank's device for the settings `device` and `backend`. Raise InputError if it is not available."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    try:
        return devices.choose(name, kernels=backend == "auto", index=local_rank)
    except npu.Unavailable as error:
        raise InputError(str(error)) from None


def _agree_on_prefix(store: dist.Store, rank: int, size: int) -> str:
    """Return a new prefix for the store's keys, the same on all ranks.

    After a restart, torchrun's store still has the dead ranks' addresses. The restart count cannot be the prefix, since
    each host has its own. So each rank asks rank 0 for the prefix, to be put under a key that nobody has used.
    """
    unique_key = uuid.uuid4().hex
    if rank != 0:
        store.set(f"asks/{rank}", unique_key)
        prefix = store.get(unique_key).decode()
        store.add(f"{prefix}/told", 1)
        return prefix
    prefix = unique_key
    # A request may be a dead rank's, so rank 0 answers again until every rank has confirmed.
    while store.add(f"{prefix}/told", 0) < size - 1:
        for other in range(1, size):
            store.set(store.get(f"asks/{other}").decode(), prefix)
        time.sleep(0.01)
    return prefix


def _init_process_group(device: torch.device, size: int) -> None:
    if npu.is_simulated(device):
        backend = "cpu:gloo,npu:gloo"
    else:
        backend = _BACKENDS[device.type]
    timeout = HOST_TIMEOUT if "gloo" in backend else None
    store, rank, _ = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(_agree_on_prefix(store, rank, size), store)
    dist.init_process_group(backend, None, timeout, size, rank, store)
    atexit.register(dist.destroy_process_group)


@contextmanager
def join(device_name: str, backend: str) -> Iterator[World]:
    """Choose this rank's device, connect to the other ranks of the torchrun job if there is one, and yield the `World`.

    Within the block a heartbeat watches for dead ranks. At its end, the ranks wait for each other.

    Args:
        device_name: the setting `device`.
        backend: the setting `backend`, which names the operators' implementation, not torch.distributed's.
    """
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size > 1 and ":" in device_name:
        raise InputError(f"device={device_name} is one device; under torchrun use npu, cuda or cpu")
    device = choose_device(device_name, backend)
    if size == 1:
        yield World(device)
        return
    if not dist.is_initialized():  # one group serves every run of the process
        _init_process_group(device, size)
    world = World(device, dist.get_rank(), size)
    job_id = world.broadcast(uuid.uuid4().hex)
    with heartbeat(world.rank, size, job_id):
        yield world
        world.all_gather(None)  # or the heartbeat of a rank that ends early would stop while others still work
