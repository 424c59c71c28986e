"""What `device=npu_sim` tells the user: how long the run will take, and what would be slow on a real NPU."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from gnn_ascend.log import log
from ops_ascend import simulator

EDGES_PER_SECOND = 80_000  # the speed of the sparse kernels in Triton's interpreter
LONG_EPOCH_SECONDS = 90  # a longer first epoch gets a warning


def _join_or_none(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def _format_fallbacks(fallbacks: Mapping[str, Sequence[str]]) -> str:
    return _join_or_none(f"{name} (torch_npu {', '.join(versions)})" for name, versions in fallbacks.items())


class Simulation:
    """Records which operators a run uses on the simulated NPU, and reports what would be slow on a real NPU.

    Attributes:
        run: the audit of the whole run.
        steps: the audit of the training steps, with their sampling.
        evaluations: the audit of all evaluation.
        num_steps: the number of training steps in `steps`.
    """

    def __init__(self) -> None:
        self.run = simulator.Audit()
        self.steps = simulator.Audit()
        self.evaluations = simulator.Audit()
        self.num_steps = 0

    @staticmethod
    def warn_if_slow(edges: int) -> None:
        """Log a warning if a simulated epoch whose kernels visit that many edges will take over 90 seconds."""
        seconds = edges / EDGES_PER_SECOND
        if seconds <= LONG_EPOCH_SECONDS:
            return
        if seconds > 2 * 3600:
            duration = f"{seconds / 3600:,.0f} hours"
        else:
            duration = f"{seconds / 60:.0f} minutes"
        log.warning(f"in the interpreter, the first epoch will take about {duration}; dataset=toy checks a model too")

    @contextmanager
    def audit_steps(self, num_steps: int) -> Iterator[None]:
        """Record the operators that the block uses on the simulated NPU as the work of that many training steps."""
        with simulator.watch(self.steps):
            yield
        self.num_steps += num_steps

    def report(self) -> dict[str, Any]:
        """Log what would be slow on a real NPU, such as CPU fallbacks and waits, and return it for metrics.json."""
        step_fallbacks = self.steps.fallbacks()
        run_fallbacks = self.run.fallbacks()
        findings = {
            "step_fallbacks": step_fallbacks,
            "other_fallbacks": {name: run_fallbacks[name] for name in run_fallbacks if name not in step_fallbacks},
            "waits_per_step": {reason: count / self.num_steps for reason, count in self.steps.waits.items()},
            "operators_per_step": self.steps.enqueued / max(self.num_steps, 1),
            "launches_per_step": self.steps.launches / max(self.num_steps, 1),
            "on_ai_cpu": sorted(self.steps.on_ai_cpu),
            "wasteful": sorted(self.steps.wasteful),
            "unordered_sums": sorted(self.steps.unordered),
            "evaluation": {
                "fallbacks": self.evaluations.fallbacks(),
                "waits": dict(self.evaluations.waits),
                "on_ai_cpu": sorted(self.evaluations.on_ai_cpu),
                "wasteful": sorted(self.evaluations.wasteful),
            },
        }
        self._log_findings(findings)
        return findings

    def _log_findings(self, findings: dict[str, Any]) -> None:
        num_operators = len(self.steps.operators)
        log.info(f"Simulated NPU: {self.num_steps} training steps issued {num_operators} kinds of operator.")
        for place, key in (("in training steps", "step_fallbacks"), ("in evaluation or elsewhere", "other_fallbacks")):
            log.info(f"  would fall back to the CPU {place}: {_format_fallbacks(findings[key])}")

        waits = findings["waits_per_step"]
        reasons = "".join(f"; {reason} {count:g}" for reason, count in waits.items())
        log.info(f"  waits for the host per step: {sum(waits.values()):g}{reasons}")
        log.info(
            f"  the host enqueues per step: {findings['operators_per_step']:.4g} torch operators "
            f"and {findings['launches_per_step']:.4g} Triton kernels"
        )
        for place, audit in (("in training steps", self.steps), ("in evaluation", self.evaluations)):
            log.info(f"  would run on the slow AI CPU {place}: {_join_or_none(sorted(audit.on_ai_cpu))}")
            log.info(f"  would rewrite a whole tensor {place}: {_join_or_none(sorted(audit.wasteful))}")

        reasons = "".join(f"; {reason} {count}" for reason, count in self.evaluations.waits.items())
        log.info(f"  waits for the host in all evaluation: {self.evaluations.waits.total()}{reasons}")
        log.info(f"  would add in an order that changes from run to run: {_join_or_none(findings['unordered_sums'])}")
