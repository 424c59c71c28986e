"""What `device=npu_sim` tells the user: how long it will take, and what would be slow on a real NPU."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gnn_ascend.log import log
from ops_ascend import simulator

EDGES_PER_SECOND = 80_000  # in slices, in Triton's interpreter


class Simulation:
    def __init__(self) -> None:
        self.run, self.steps, self.evaluations = (simulator.Audit() for _ in range(3))
        self.count = 0  # of steps

    @staticmethod
    def forecast(edges: int) -> None:
        seconds = edges / EDGES_PER_SECOND
        if seconds > 90:
            duration = f"{seconds / 3600:,.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
            log.warning(
                f"in the interpreter, the first epoch will take about {duration}; dataset=toy checks a model too"
            )

    @contextmanager
    def watching(self, steps: int) -> Iterator[None]:
        """Around an epoch's steps, with their sampling."""
        with simulator.watch(self.steps):
            yield
        self.count += steps

    def report(self) -> dict[str, Any]:
        in_steps = self.steps.fallbacks()
        elsewhere = {name: versions for name, versions in self.run.fallbacks().items() if name not in in_steps}
        waits = {name: count / self.count for name, count in self.steps.waits.items()}
        log.info(f"Simulated NPU: {self.count} training steps issued {len(self.steps.operators)} kinds of operator.")
        for place, fallbacks in (("in training steps", in_steps), ("in evaluation or elsewhere", elsewhere)):
            names = (f"{name} (torch_npu {', '.join(versions)})" for name, versions in fallbacks.items())
            log.info(f"  would fall back to the CPU {place}: {', '.join(names) or 'none'}")
        causes = "".join(f"; {name} {count:g}" for name, count in waits.items())
        log.info(f"  waits for the host per step: {sum(waits.values()):g}{causes}")
        operators, launches = (x / max(self.count, 1) for x in (self.steps.enqueued, self.steps.launches))
        log.info(f"  the host enqueues per step: {operators:.4g} torch operators and {launches:.4g} Triton kernels")
        for place, audit in (("in training steps", self.steps), ("in evaluation", self.evaluations)):
            log.info(f"  would run on the slow AI CPU {place}: {', '.join(sorted(audit.on_ai_cpu)) or 'none'}")
            log.info(f"  would rewrite a whole tensor {place}: {', '.join(sorted(audit.wasteful)) or 'none'}")
        causes = "".join(f"; {name} {count}" for name, count in self.evaluations.waits.items())
        log.info(f"  waits for the host in all evaluation: {self.evaluations.waits.total()}{causes}")
        unordered = sorted(self.steps.unordered)
        log.info(f"  would add in an order that changes from run to run: {', '.join(unordered) or 'none'}")
        return {
            "step_fallbacks": in_steps,
            "other_fallbacks": elsewhere,
            "waits_per_step": waits,
            "operators_per_step": operators,
            "launches_per_step": launches,
            "on_ai_cpu": sorted(self.steps.on_ai_cpu),
            "wasteful": sorted(self.steps.wasteful),
            "unordered_sums": unordered,
            "evaluation": {
                "fallbacks": self.evaluations.fallbacks(),
                "waits": dict(self.evaluations.waits),
                "on_ai_cpu": sorted(self.evaluations.on_ai_cpu),
                "wasteful": sorted(self.evaluations.wasteful),
            },
        }
