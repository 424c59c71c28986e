"""How ranks share a LightGCN: the cost model behind `train.shard=auto`, and whether the job fits.

docs/scaling.md explains the formulas, and sets them beside measured runs.
"""

from __future__ import annotations

from dataclasses import dataclass

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, npu
from trainer.parallel.world import World

# In bytes of a gathered row: what one more fetch costs, and one more byte sent. They are estimates.
COSTS = {"cpu": (64, 12), "npu": (512, 30), "cuda": (32, 10)}
LEAN_FROM = 2**24  # pairs, from which one rank takes the layout of rows
MOST_RANKS = 4096


@dataclass(frozen=True)
class Sizes:
    users: int
    items: int
    pairs: int  # in training
    dim: int
    layers: int
    batch: int
    validates: bool = True
    negatives: bool = False

    def table(self, rows: int) -> int:
        return 4 * rows * self.dim

    def on_device(self, shard: str, ranks: int, cpu: bool) -> float:
        """Bytes on each rank. A CPU is its own host, so that counts too."""
        whole, batch = self.table(self.users + self.items), self.table(min(self.batch, self.pairs))
        if shard == "width":
            tables = max(6 * whole / ranks, 3 * whole / ranks + 3 * whole) + self.validates * whole / ranks
            return tables + 112 * self.pairs + (not cpu) * whole / ranks + 16 * batch / ranks
        own = ((6 + self.validates) * whole + 8 * self.pairs + 2 * batch) / ranks
        slices = (8 * self.pairs + self.table(max(self.users, self.items * ranks))) / ranks  # plans and partial sums
        return own + 3 * self.table(self.items) * (ranks > 1) + (self.on_host(ranks) if cpu else slices)

    def on_host(self, ranks: int) -> float:
        """Bytes beside each rank's device, with rows: its own pairs, every id, and blocks in passing."""
        return (8 + 8 * self.negatives) * self.pairs / ranks + 70 * (self.users + self.items) + 150e6

    def sent(self, shard: str, ranks: int) -> float:
        """Bytes that each rank sends in a step."""
        batch = self.table(min(self.batch, self.pairs)) / ranks
        if shard == "width":
            return (4 + 2 * self.negatives) * batch * (ranks - 1) / ranks
        distinct = batch + min((1 + self.negatives) * batch, self.table(self.items))  # the users' rows, and the items'
        return (4 * self.layers * self.table(self.items) + 2 * distinct) * (ranks - 1) / ranks

    def cost(self, shard: str, ranks: int, kind: str) -> float:
        """Of a step on each rank, in bytes of gathered rows."""
        (fetch, send), fetches = COSTS[kind], 4 * self.layers * self.pairs
        gathered = self.table(fetches) / ranks + fetch * fetches / (ranks if shard == "rows" else 1)
        return gathered + send * self.sent(shard, ranks)


def _gb(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:,.2g} MB" if size < 1e7 else f"{size / 1e6:.0f} MB"


def _refusal(sizes: Sizes, shard: str, world: World, free: float, cpu: bool) -> InputError:
    counts = range(world.size, min(MOST_RANKS, sizes.users) + 1)
    enough = next((n for n in counts if sizes.on_device("rows", n, cpu) <= free), None)
    way_out = "no number of ranks would do, so lower model.dim"
    if enough:
        way_out = (
            f"with train.shard=rows, {enough} rank{'s' * (enough > 1)} with that much each would do; or lower model.dim"
        )
    return InputError(
        f"the model needs about {_gb(sizes.on_device(shard, world.size, cpu))} on each of {world.size} "
        f"rank{'s' * (world.size > 1)}, but {world.device} has {_gb(free)} free for one; {way_out}"
    )


def choose_shard(asked: str, sizes: Sizes, world: World) -> str:
    """ "rows" or "width", which on one rank is the plain model. Every rank gets the same answer."""
    ranks, kind = world.size, "cpu" if npu.is_simulated(world.device) else world.device.type
    cpu = kind == "cpu"
    free = min(world.gather(devices.free_memory(world.device) / (world.on_this_host if cpu else 1)))
    possible = {"width": sizes.dim >= ranks, "rows": sizes.users >= ranks}
    options = [asked] if asked != "auto" else [shard for shard, can in possible.items() if can] or ["width"]
    fitting = [shard for shard in options if sizes.on_device(shard, ranks, cpu) <= free]
    if not fitting:
        raise _refusal(sizes, min(options, key=lambda x: sizes.on_device(x, ranks, cpu)), world, free, cpu)
    if asked != "auto":
        return asked
    costs = {shard: sizes.cost(shard, ranks, world.device.type) for shard in fitting}
    chosen = min(costs, key=lambda x: costs[x]) if ranks > 1 else fitting[-1 if sizes.pairs >= LEAN_FROM else 0]
    if ranks > 1 or chosen == "rows":
        reasons = [
            f"{shard} holds {_gb(sizes.on_device(shard, ranks, cpu))}"
            + (f", sends {_gb(sizes.sent(shard, ranks))} a step" if ranks > 1 else "")
            + (
                ", and does not fit"
                if shard not in costs
                else f", costs {costs[shard] / max(costs[chosen], 1):.2f}" * (ranks > 1)
            )
            for shard in options
        ]
        log.info(f"train.shard=auto chose {chosen}. Calculated for each rank: {'; '.join(reasons)}")
    return chosen
