"""The check that an accelerator computes a run as the CPU would, made on the run's own first step."""

from __future__ import annotations

import contextvars
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import npu, simulator
from ops_ascend.backends.interception import intercepting
from ops_ascend.verify.kernel_check import KernelCheck
from ops_ascend.verify.top_k_check import top_k_difference
from ops_ascend.verify.torch_check import TorchCheck, torch_refusal
from trainer.parallel.world import World

SKIP_VARIABLE = "GNN_ASCEND_SKIP_CHECK"
# For a model that has no vectors, the sizes of the random ones that check top-k.
STAND_IN_QUERIES = 256
STAND_IN_WIDTH = 64
MAX_STAND_IN_ITEMS = 2**20


class DeviceCheck:
    """Compares a run's work on an accelerator with the CPU's, and changes no result unless a kernel is wrong.

    The CPU repeats each operator from the device's own inputs. So the check needs no second model, draws no random
    numbers, and takes no part in the exchanges between ranks. Each rank checks its own device.

    Attributes:
        kernels: the check of the Triton kernels. All through the run, it compares the first call of each one.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.kernels = KernelCheck(world.device, self._warn)
        self._context = contextvars.copy_context()  # the run's log, which a backward pass's thread does not have
        self._warnings: list[str] = []

    def _warn(self, message: str) -> None:
        self._warnings.append(message)
        self._context.copy().run(log.warning, message)

    @contextmanager
    def comparing(self, work: str) -> Iterator[None]:
        """Compare all kernel calls and torch operators in a `with` block with the CPU. All ranks must call it.

        Args:
            work: what the block does, for the log, such as "The first step".
        """
        calls_before = self.kernels.num_compared
        self.kernels.compares_every_call = True
        try:
            with TorchCheck(self.world.device) as torch_check:
                yield
        finally:
            self.kernels.compares_every_call = False

        for rank, warnings in enumerate(self.world.all_gather(self._warnings)):
            if rank != self.world.rank:  # only the first rank's log is shown
                for message in warnings:
                    log.warning(f"rank {rank}: {message}")
        kernel_calls = self.kernels.num_compared - calls_before
        operators = torch_check.compared.total()
        log.info(f"{work} agrees with the CPU, in {kernel_calls} calls of kernels and {operators} torch operators")

    def top_k(self, vectors: Sequence[Tensor], num_items: int, k: int) -> None:
        """Compare one batch of top-k search with the CPU's. Raises InputError on all ranks if one rank's differs.

        Args:
            vectors: the model's (ids, dim) vectors for each kind of id. The first kind asks for the best of the last.
                If the model has none that suit, random vectors stand in.
            num_items: the number of items that the random vectors stand for.
            k: the length of a list.
        """
        device = self.world.device
        with simulator.unwatched():
            if vectors and _can_be_searched(vectors[0], vectors[-1]):
                queries, items = vectors[0], vectors[-1]
            else:
                generator = torch.Generator().manual_seed(0)
                queries = torch.randn(STAND_IN_QUERIES, STAND_IN_WIDTH, generator=generator)
                num_items = min(max(num_items, k + 1), MAX_STAND_IN_ITEMS)
                items = torch.randn(num_items, STAND_IN_WIDTH, generator=generator)
            problem = top_k_difference(queries.to(device), items.to(device), k)
        problems = [problem for problem in self.world.all_gather(problem) if problem]
        if problems:
            raise InputError(torch_refusal("A batch of top-k", device, problems[0]))
        log.info("A batch of top-k agrees with the CPU")


def _can_be_searched(queries: Tensor, items: Tensor) -> bool:
    if queries.shape[1:] != items.shape[1:] or not queries.numel() or len(items) < 2:
        return False
    return bool((queries.sum() + items.sum()).isfinite())


@contextmanager
def checking_device(world: World) -> Iterator[DeviceCheck | None]:
    """Check each Triton kernel's first call within a `with` block, and give the run's `DeviceCheck`.

    It gives None on a CPU, and if the environment variable GNN_ASCEND_SKIP_CHECK is 1.

    Raises:
        InputError: if a kernel is wrong in every variant, or one of torch's own operators is.
    """
    if world.device.type == "cpu":
        yield None
        return
    if world.broadcast(os.environ.get(SKIP_VARIABLE) == "1"):
        log.warning(f"{SKIP_VARIABLE}=1, so this device's results are not compared with the CPU's")
        yield None
        return
    check = DeviceCheck(world)
    try:
        with intercepting(check.kernels):
            yield check
    except npu.Unavailable as error:
        where = f"rank {world.rank}: " if world.size > 1 else ""
        raise InputError(f"{where}{error}") from None
