"""Switch a node model from the whole graph to sampled neighbours, if the whole graph is too large for its device."""

from __future__ import annotations

import math
from dataclasses import replace

from gnn_ascend.log import log
from trainer.config.settings import Config, Train
from trainer.parallel.world import World
from trainer.problems.shared.graphs.memory import free_on_each_rank
from trainer.problems.shared.graphs.task import SAMPLED_BATCH

USABLE_SHARE = 0.7  # of the free memory. The rest is for the graph, its features and the error of the estimate
# A CPU takes over ten seconds for a step of this size, and needs hundreds of them. Samples learn much sooner.
LARGEST_CPU_STEP = 8e9  # bytes
# The schedule for the whole graph counts epochs of one step. With samples it is restated in steps.
PATIENCE_STEPS = 2000
LEAST_PATIENCE = 2
LEAST_HALF_LIFE = 1000  # steps. A sampled gradient is noisy, so the learning rate must fall


def whole_graph_limit(world: World) -> float:
    """Return the most bytes of a step on the whole graph before samples replace it. All ranks must call it."""
    limit = USABLE_SHARE * free_on_each_rank(world)
    return min(limit, LARGEST_CPU_STEP) if world.device.type == "cpu" else limit


def _schedule_for_samples(schedule: Train, num_examples: int, world: World) -> Train:
    """Return the schedule with a patience and a decay that suit an epoch of many steps."""
    steps = math.ceil(num_examples / ((schedule.batch_size or SAMPLED_BATCH) * world.size))
    patience = schedule.patience
    if isinstance(patience, int):
        patience = min(patience, max(LEAST_PATIENCE, math.ceil(PATIENCE_STEPS / steps)))
    return replace(schedule, patience=patience, lr_half_life=schedule.lr_half_life or max(steps, LEAST_HALF_LIFE))


def with_sampling(config: Config, fanouts: list[int], num_examples: int, step_bytes: int, world: World) -> Config:
    """Return the config of a run that samples neighbours in place of taking the whole graph, and log what changed.

    Args:
        fanouts: how many neighbours to sample in each layer. The model gets that many layers.
        num_examples: the number of training nodes or links.
        step_bytes: the memory that a step on the whole graph would take.
        world: this process's device and its group of ranks.
    """
    schedule = _schedule_for_samples(config.train, num_examples, world)
    changes = [f"model.fanouts=[{','.join(map(str, fanouts))}]", f"model.layers={len(fanouts)}"]
    for name in ("patience", "lr_half_life"):
        if getattr(schedule, name) != getattr(config.train, name):
            changes.append(f"train.{name}={getattr(schedule, name)}")
    log.info(
        f"A step on the whole graph would take about {step_bytes / 1e9:,.1f} GB, so the model trains on samples: "
        f"{' '.join(changes)}. To insist on the whole graph, set model.fanouts=null"
    )
    model = config.model | {"fanouts": fanouts, "layers": len(fanouts), "large_graph_fanouts": None}
    return replace(config, model=model, train=schedule)
