"""Choose how ranks shard a LightGCN under `train.shard=auto`, and check that the job fits in memory.

The layout "rows" gives each rank some of the embedding table's rows, and "width" gives each some of its columns.
docs/internals/sharding.md explains the formulas, and sets them beside measured runs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, npu
from trainer.parallel.world import World


class _UnitCosts(NamedTuple):
    """Estimated costs on one type of device. The unit is the time to read one byte of an embedding."""

    fetch: int  # of starting to read one more embedding
    byte_sent: int  # of sending one more byte to another rank


UNIT_COSTS = {"cpu": _UnitCosts(64, 12), "npu": _UnitCosts(512, 30), "cuda": _UnitCosts(32, 10)}
ROWS_FROM_PAIRS = 2**24  # from this many training pairs on, even a single rank takes "rows", which needs less memory
MAX_RANKS = 4096  # the most ranks that an error suggests


@dataclass(frozen=True)
class JobSizes:
    """The sizes of a LightGCN job, from which its memory, traffic and time are estimated for each sharding layout.

    Attributes:
        users, items: how many the model has.
        pairs: the number of training pairs.
        dim: the width of an embedding.
        layers: the number of propagation layers.
        batch: the pairs in a step, over all ranks.
        validates: whether a copy of the best epoch's weights is kept.
        negatives: whether each pair has a sampled negative item.
    """

    users: int
    items: int
    pairs: int
    dim: int
    layers: int
    batch: int
    validates: bool = True
    negatives: bool = False

    def table_bytes(self, rows: int) -> int:
        """Return the bytes of a float32 embedding table with that many rows."""
        return 4 * rows * self.dim

    def device_bytes(self, shard: str, ranks: int, cpu: bool) -> float:
        """Estimate the peak bytes on each rank's device in training.

        Args:
            shard: the layout: "rows" gives each rank some of the embedding table's rows, and "width" some of its
                columns.
            ranks: the number of processes that share the job.
            cpu: whether the device is a CPU, whose memory must hold the host's part too.
        """
        table = self.table_bytes(self.users + self.items)
        batch = self.table_bytes(min(self.batch, self.pairs))
        if shard == "width":
            # A rank holds six copies of its columns (weights, Adam's two moments, the gradient and the hops), or else
            # three of them beside three whole tables.
            tables = max(6 * table / ranks, 3 * table / ranks + 3 * table)
            if self.validates:
                tables += table / ranks
            graph = 112 * self.pairs  # every rank has the whole graph
            partial_sums = 0 if cpu else table / ranks
            return tables + graph + partial_sums + 16 * batch / ranks

        copies = 7 if self.validates else 6  # the same six, and the best epoch's weights
        graph = 8 * self.pairs
        total = (copies * table + graph + 2 * batch) / ranks
        if ranks > 1:  # propagation needs the vectors of all items on every rank
            total += 3 * self.table_bytes(self.items)
        if cpu:
            return total + self.host_bytes(ranks)
        plans_and_partial_sums = (8 * self.pairs + self.table_bytes(max(self.users, self.items * ranks))) / ranks
        return total + plans_and_partial_sums

    def host_bytes(self, ranks: int) -> float:
        """Estimate the bytes of host memory that each of `ranks` processes needs if they shard embeddings row-wise."""
        bytes_per_pair = 16 if self.negatives else 8  # the pair, and its entry in the look-up of negatives
        ids = 70 * (self.users + self.items)  # every rank has every id, as a string
        buffers = 150e6  # blocks of data in passing
        return bytes_per_pair * self.pairs / ranks + ids + buffers

    def bytes_sent(self, shard: str, ranks: int) -> float:
        """Estimate the bytes that each of `ranks` processes sends to the others in a training step.

        Args:
            shard: the layout: "rows" gives each rank some of the embedding table's rows, and "width" some of its
                columns.
        """
        batch = self.table_bytes(min(self.batch, self.pairs)) / ranks
        items_per_sample = 2 if self.negatives else 1
        # Vectors travel forward and their gradients back, hence the factors of 2. A rank keeps 1 / ranks for itself.
        if shard == "width":
            exchanged = 2 * (1 + items_per_sample) * batch
        else:
            distinct_vectors = batch + min(
                items_per_sample * batch, self.table_bytes(self.items)
            )  # users', then items'
            exchanged = 4 * self.layers * self.table_bytes(self.items) + 2 * distinct_vectors
        return exchanged * (ranks - 1) / ranks

    def cost(self, shard: str, ranks: int, device_type: str) -> float:
        """Estimate the time of a training step on each rank, in units of reading one byte of an embedding.

        Args:
            shard: the layout: "rows" gives each rank some of the embedding table's rows, and "width" some of its
                columns.
            ranks: the number of processes that share the job.
            device_type: "cpu", "npu" or "cuda".
        """
        unit_costs = UNIT_COSTS[device_type]
        # Each layer reads an embedding for both directions of each pair, in the forward and in the backward pass.
        fetches = 4 * self.layers * self.pairs
        # Both layouts divide the bytes among the ranks. Only "rows" divides the number of fetches too.
        ranks_sharing_fetches = ranks if shard == "rows" else 1
        reading = self.table_bytes(fetches) / ranks + unit_costs.fetch * fetches / ranks_sharing_fetches
        return reading + unit_costs.byte_sent * self.bytes_sent(shard, ranks)


def _format_bytes(size: float) -> str:
    if size >= 1e8:
        return f"{size / 1e9:,.1f} GB"
    if size >= 1e7:
        return f"{size / 1e6:.0f} MB"
    return f"{size / 1e6:,.2g} MB"


def _format_ranks(count: int) -> str:
    return "1 rank" if count == 1 else f"{count} ranks"


def _does_not_fit(sizes: JobSizes, shard: str, world: World, free: float, cpu: bool) -> InputError:
    """Return the error for a job that needs more than `free` bytes, with the number of ranks that would do."""
    way_out = "no number of ranks would do, so lower model.dim"
    for ranks in range(world.size, min(MAX_RANKS, sizes.users) + 1):
        if sizes.device_bytes("rows", ranks, cpu) <= free:
            way_out = f"with train.shard=rows, {_format_ranks(ranks)} with that much each would do; or lower model.dim"
            break
    needed = sizes.device_bytes(shard, world.size, cpu)
    return InputError(
        f"the model needs about {_format_bytes(needed)} on each of {_format_ranks(world.size)}, "
        f"but {world.device} has {_format_bytes(free)} free for one; {way_out}"
    )


def _layouts_to_consider(requested: str, sizes: JobSizes, ranks: int) -> list[str]:
    """Return the requested layout, or for "auto" those that leave every rank something to hold."""
    if requested != "auto":
        return [requested]
    if sizes.users < ranks:
        return ["width"]
    if sizes.dim < ranks:
        return ["rows"]
    return ["width", "rows"]


def choose_shard(requested: str, sizes: JobSizes, world: World) -> str:
    """Return how ranks shard LightGCN's embeddings: "rows" (row-wise) or "width" (column-wise).

    On one rank, "width" is the unsharded model. All ranks must call it, and all get the same answer.

    Args:
        requested: `train.shard`. Of the layouts that fit in memory, "auto" takes the one with the shorter estimated
            step time. On one rank it prefers "rows" from 2²⁴ training pairs on.
        sizes: the numbers of users, items and pairs, and the sizes of the model and of a batch.

    Raises:
        InputError: if the requested layout does not fit, or under "auto" neither does.
    """
    ranks = world.size
    cpu = npu.is_simulated(world.device) or world.device.type == "cpu"
    ranks_sharing_memory = world.local_size if cpu else 1
    free = min(world.all_gather(devices.free_memory(world.device) / ranks_sharing_memory))
    needed = {shard: sizes.device_bytes(shard, ranks, cpu) for shard in _layouts_to_consider(requested, sizes, ranks)}
    fitting = [shard for shard in needed if needed[shard] <= free]
    if not fitting:
        smallest = min(needed, key=lambda shard: needed[shard])
        raise _does_not_fit(sizes, smallest, world, free, cpu)
    if requested != "auto":
        return requested

    costs = {shard: sizes.cost(shard, ranks, world.device.type) for shard in fitting}
    if ranks > 1:
        chosen = min(costs, key=lambda shard: costs[shard])
    else:
        preferred = "rows" if sizes.pairs >= ROWS_FROM_PAIRS else "width"
        chosen = preferred if preferred in fitting else fitting[0]
    if ranks == 1 and chosen == "width":  # nothing is sharded, so there is nothing to explain
        return chosen

    reasons = []
    for shard in needed:
        reason = f"{shard} holds {_format_bytes(needed[shard])}"
        if ranks > 1:
            reason += f", sends {_format_bytes(sizes.bytes_sent(shard, ranks))} a step"
        if shard not in fitting:
            reason += ", and does not fit"
        elif ranks > 1:
            reason += f", costs {costs[shard] / max(costs[chosen], 1):.2f}"
        reasons.append(reason)
    log.info(f"train.shard=auto chose {chosen}. Calculated for each rank: {'; '.join(reasons)}")
    return chosen
