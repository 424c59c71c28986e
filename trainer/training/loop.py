"""The one training loop."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, npu, simulator
from trainer.config.settings import Config
from trainer.preflight.simulation import Simulation
from trainer.problems.task import Task
from trainer.reporting.board import Board
from trainer.reporting.progress import tracking
from trainer.run_folder import RunFolder
from trainer.storage.position import Position
from trainer.training.state import State

CHECKPOINT_SECONDS = 3.0  # shorter epochs are not all saved
PROFILED_STEPS = 5
# Gets the position after each validation, the monitored metric's name, and whether training is over. It may raise.
Watch = Callable[[Position, str, bool], None]


class Loop:
    def __init__(
        self, config: Config, state: State, folder: RunFolder, board: Board, simulation: Simulation | None
    ) -> None:
        self.state, self.folder, self.board, self.simulation = state, folder, board, simulation
        self.config, self.world, self.checkpoint = config, state.task.world, folder.checkpoint
        self.monitor, self.warm = self.task.evaluator.monitored(config.eval), False
        if state.position.best_valid and self.monitor not in state.position.best_valid:
            self.monitor = next(
                iter(state.position.best_valid)
            )  # a stored run goes on by the metric that it began with
        self.watch: Watch | None = None
        self.phases: dict[str, float] = {}  # seconds in this epoch
        self.profiles_fitting = config.profile and self.world.is_main and not self.task.steps

    @property
    def task(self) -> Task:
        return self.state.task

    def prepare(self) -> None:
        """What a model computes before its first epoch."""
        start, position = time.perf_counter(), self.state.position
        with devices.profiler(self.world.device, self.folder.profile) if self.profiles_fitting else nullcontext():
            position.stages = self.task.prepare(self.config.seed)
        position.seconds["train"] += time.perf_counter() - start

    def fit(self) -> None:
        """Train until the last epoch or an early stop, and leave the model with its best weights."""
        position, saved_at = self.state.position, time.monotonic()
        if not self.task.steps:
            self.board.scalars("valid", self._validate(), 0)
            return
        while not self._finished():
            with self.phase("train"):
                timed = self._train_epoch()
            valid = self._validate() if position.epoch % self.config.eval.every == 0 else {}
            self._report(timed, valid)
            if valid:
                position.curve.append((position.epoch, position.best_valid[self.monitor]))
            if self.watch and valid:
                self.watch(position, self.monitor, self._finished())
            if self._finished() or self.world.decide(time.monotonic() - saved_at > CHECKPOINT_SECONDS):
                with self.phase("save"):
                    self.board.flush()
                    self.state.save(self.checkpoint)
                saved_at = time.monotonic()
            self.board.scalars("seconds", self.phases, position.epoch)
            self.phases = {}
        if self.watch:  # a resumed run may have had no epoch left
            self.watch(position, self.monitor, True)
        if position.epoch < self.config.train.epochs:
            log.info(f"Stopped early: validation {self.monitor} was best at epoch {position.best_epoch}")
        elif position.epoch % self.config.eval.every:
            self._validate()  # after the checkpoint, as a longer run would not validate here
        self.state.restore_best()

    def _finished(self) -> bool:
        position, settings = self.state.position, self.config.train
        return position.epoch >= settings.epochs or position.stale >= (settings.patience or math.inf)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = self._clock()
        with simulator.watch(self.simulation.evaluations) if self.simulation and name == "eval" else nullcontext():
            yield
        self.phases[name] = self._clock() - start
        self.state.position.seconds[name] += self.phases[name]

    def _clock(self) -> float:
        devices.synchronize(self.world.device)
        return time.perf_counter()

    def _train_epoch(self) -> Counter[str]:
        """Return the seconds, steps, samples and edges after warm-up. Nothing in a step waits for the device."""
        task, position, start = self.task, self.state.position, self._clock()
        random = np.random.default_rng([self.config.seed, 1, position.epoch])
        devices.seed(self.world.device, int(random.integers(2**62)) + task.sharing.seed_offset)
        task.model.train()
        task.model.start_epoch(position.epoch)
        losses, weights, samples, timed = [], [], 0, Counter[str]()
        # `backward` would enqueue a one for each step. A CPU is not given one, since torch imports SymPy to check it.
        one = None if self.world.device.type == "cpu" else torch.ones((), device=self.world.device)
        description = f"epoch {position.epoch + 1}"
        terms = defaultdict(list)  # each named loss's value in each step that has it, with that step's weight
        epoch_batches = task.batches(random)  # which may set `task.steps`
        watching = self.simulation.watching(task.steps) if self.simulation else nullcontext()
        with watching, ExitStack() as profiling, tracking(epoch_batches, task.steps, description) as batches:
            for number, batch in enumerate(batches):
                cold = not self.warm and number == 0 and task.steps > 1  # the first step compiles kernels
                began = self._clock() if cold else 0.0
                if self.config.profile and self.world.is_main and not self.warm and number == min(1, task.steps - 1):
                    profiling.enter_context(devices.profiler(self.world.device, self.folder.profile))
                step = task.loss(batch)
                step.loss.backward(None if one is None else one.view(step.loss.shape))
                self.state.step()
                losses.append(step.loss.detach().view(()))
                weights.append(step.weight)
                samples += step.samples
                for name, term in step.terms.items():
                    terms[name].append((term.detach().view(()), step.weight))
                if cold:
                    start += self._clock() - began
                    continue
                timed.update(steps=1, samples=step.samples, edges=step.edges)
                if number == PROFILED_STEPS:
                    profiling.close()
        task.model.eval()
        task.sharing.end_epoch(task.model)
        position.loss = self._total(losses, weights) / samples
        means = {name: self._total(*zip(*values, strict=True)) / samples for name, values in terms.items()}
        self.board.scalars("loss", means, position.epoch + 1)
        if not math.isfinite(position.loss):
            raise InputError(f"the loss became {position.loss} in epoch {position.epoch + 1}; lower train.lr")
        timed["seconds"] = self._clock() - start  # type: ignore[assignment]
        position.epoch += 1
        if self.warm or task.steps > 1 or (self._finished() and not position.timed["steps"]):
            position.timed = {name: value + timed[name] for name, value in position.timed.items()}
        self.warm = True
        return timed

    def _total(self, losses: Sequence[Tensor], weights: Sequence[float]) -> float:
        """Return the weighted sum of the steps' losses over all ranks. It waits for the device."""
        with np.errstate(all="ignore"):  # the caller reports a loss that is not finite
            total = np.cumsum(torch.stack(list(losses)).float().cpu().numpy() * np.array(weights, np.float32))[-1]
        return self.task.sharing.total(float(total))

    def _validate(self) -> dict[str, float]:
        if not len(self.task.data.valid):
            return {}
        with self.phase("eval"):
            valid = self.task.evaluator.metrics("valid", self.config.eval)
        if not self.task.evaluator.selects:
            self.state.position.best_valid = {}
        self.state.consider(valid, self.monitor)
        return valid

    def _report(self, timed: Counter[str], valid: dict[str, float]) -> None:
        position, speed = self.state.position, self.throughput(dict(timed))
        train: dict[str, Any] = {"loss": position.loss, "lr": self.config.train.lr_at(position.step)}
        for group, values in {"train": train, "valid": valid, "throughput": speed or {}, **self.task.curves()}.items():
            self.board.scalars(group, values, position.epoch)
        line = f"epoch {position.epoch}/{self.config.train.epochs}  loss {position.loss:.4f}"
        line += f"  valid {self.monitor} {valid[self.monitor]:.4f}" if valid else ""
        log.info(line + (f"  {speed['samples_per_s']:,.0f} samples/s" if speed else ""))

    def throughput(self, timed: dict[str, float]) -> dict[str, float] | None:
        if npu.is_simulated(self.world.device):
            return None
        seconds = timed["seconds"] or math.inf
        return {
            "samples_per_s": round(timed["samples"] / seconds),
            "edges_per_s": round(timed["edges"] / seconds),
            "step_ms": round(1000 * timed["seconds"] / max(timed["steps"], 1), 3),
            "peak_memory_mb": round(devices.peak_memory(self.world.device) / 1e6),
        }
