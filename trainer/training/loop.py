"""The training loop, which every model and problem uses."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, npu, simulator
from trainer.config.settings import Config
from trainer.preflight.device_check import DeviceCheck
from trainer.preflight.simulation import Simulation
from trainer.problems.task import Step, Task
from trainer.reporting.board import TensorBoardWriter
from trainer.reporting.progress import track_progress
from trainer.run_folder import RunFolder
from trainer.storage.position import Position
from trainer.training.state import State
from trainer.training.stopping import best_value, is_out_of_patience, record_validation

# So that saving does not dominate short epochs, checkpoints are at least this far apart:
CHECKPOINT_SECONDS = 3.0
CHECKPOINT_SPACING = 50  # times as long as the last one took to write
PROFILED_STEPS = 5

# Is called after each validation with the run's position, the monitored metric's name, and whether training is over.
# It may raise to stop the run.
Watch = Callable[[Position, str, bool], None]
# The "seconds", "steps", "samples" and "edges" of some training, without the step that compiles kernels.
Work = dict[str, float]


class _EpochLosses:
    """Collects an epoch's losses on the device, so that no step waits for one of them to reach the host."""

    def __init__(self) -> None:
        self.samples = 0
        # Each entry is a step's loss with that step's weight.
        self.losses: list[tuple[Tensor, float]] = []
        self.terms: dict[str, list[tuple[Tensor, float]]] = defaultdict(list)

    def add(self, step: Step) -> None:
        """Record a training step's loss, its named terms and its number of samples."""
        self.samples += step.samples
        self.losses.append((step.loss.detach().view(()), step.weight))
        for name, term in step.terms.items():
            self.terms[name].append((term.detach().view(()), step.weight))


class Loop:
    """Trains a model epoch by epoch, with validation, early stopping, checkpoints and logging.

    Args:
        state: the model, its optimiser and the run's position, new or from a checkpoint.
        folder: the run's folder.
        board: the TensorBoard writer.
        simulation: the audit of a run on `npu_sim`, or None on a real device.

    Attributes:
        checkpoint: the file that checkpoints are written to.
        monitor: the name of the validation metric that chooses the best epoch.
        watch: a callback for each validation, or None.
        check: compares the first step with the CPU's, and is None from then on. It is None on a CPU.
    """

    def __init__(
        self, config: Config, state: State, folder: RunFolder, board: TensorBoardWriter, simulation: Simulation | None
    ) -> None:
        self.config = config
        self.state = state
        self.folder = folder
        self.board = board
        self.simulation = simulation
        self.world = state.task.world
        self.checkpoint = folder.checkpoint
        self.watch: Watch | None = None
        self.check: DeviceCheck | None = None
        self.monitor = self.task.evaluator.monitored(config.eval)
        best_valid = state.position.best_valid
        if best_valid and self.monitor not in best_valid:
            self.monitor = next(iter(best_valid))  # a stored run goes on by the metric that it began with
        self._profiles = config.profile and self.world.is_main
        self._is_first_epoch = True  # of this process, which must compile or load its kernels
        self._phase_seconds: dict[str, float] = {}  # in this epoch

    @property
    def task(self) -> Task:
        """The task being trained, which holds the model and makes its batches and losses."""
        return self.state.task

    def prepare(self) -> None:
        """Run the model's stages before the first epoch, such as random walks, and count them as training time."""
        position = self.state.position
        start = time.perf_counter()
        with ExitStack() as stack:
            if not self.task.steps:  # these stages are then all the training that there is to profile and to check
                if self._profiles:
                    stack.enter_context(self._profiler())
                if self.check:
                    stack.enter_context(self.check.comparing("The fit"))
            position.stages = self.task.prepare(self.config.seed)
        position.seconds["train"] += time.perf_counter() - start

    def fit(self) -> None:
        """Train until the last epoch or an early stop, and leave the model with its best weights."""
        position = self.state.position
        self._check_top_k()
        if not self.task.steps:
            self.board.scalars("valid", self._validate(), 0)
            return
        next_save = time.monotonic() + CHECKPOINT_SECONDS
        while not self._finished():
            self._train_and_validate_epoch()
            if self._finished() or self.world.broadcast(time.monotonic() > next_save):
                with self.phase("save"):
                    self.board.flush()
                    self.state.save(self.checkpoint)
                next_save = time.monotonic() + max(CHECKPOINT_SECONDS, CHECKPOINT_SPACING * self._phase_seconds["save"])
            self.board.scalars("seconds", self._phase_seconds, position.epoch)
            self._phase_seconds = {}
        if self.watch:  # a resumed run may have had no epoch left
            self.watch(position, self.monitor, True)
        if position.epoch < self.config.train.epochs:
            log.info(
                f"Stopped early: validation {self.monitor} no longer improves. Epoch {position.best_epoch} is kept"
            )
        elif position.epoch % self.config.eval.every != 0:
            self._validate()  # after the checkpoint, since a longer run would not validate here
        self.state.restore_best()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time the block, and add its seconds to the run's total for the phase `name`: "train", "eval" or "save"."""
        start = self._clock()
        with simulator.watch(self.simulation.evaluations) if self.simulation and name == "eval" else nullcontext():
            yield
        seconds = self._clock() - start
        self._phase_seconds[name] = seconds
        self.state.position.seconds[name] += seconds

    def throughput(self, work: Work) -> dict[str, float] | None:
        """Return samples and edges per second, milliseconds per step, and peak memory in MB; None on the simulator.

        `work` has the "seconds", "steps", "samples" and "edges" of the timed training.
        """
        if npu.is_simulated(self.world.device):
            return None
        seconds = work["seconds"] if work["seconds"] else math.inf  # where nothing was timed, the rates are 0
        return {
            "samples_per_s": round(work["samples"] / seconds),
            "edges_per_s": round(work["edges"] / seconds),
            "step_ms": round(1000 * work["seconds"] / max(work["steps"], 1), 3),
            "peak_memory_mb": round(devices.peak_memory(self.world.device) / 1e6),
        }

    def _check_top_k(self) -> None:
        """Compare one batch of top-k with the CPU's, if there is a check and the run ranks anything."""
        task = self.task
        if self.check is None or "eval.ks" in task.unused_settings():
            return
        with torch.no_grad(), devices.private_random(self.world.device):
            vectors = [vectors for _, vectors in task.evaluator.embeddings().values()]
        id_counts = [len(ids) for ids in task.data.ids().values()]
        self.check.top_k(vectors, id_counts[-1] if id_counts else 0, max(self.config.eval.ks))

    def _finished(self) -> bool:
        position = self.state.position
        return position.epoch >= self.config.train.epochs or is_out_of_patience(position, self.config.train)

    def _clock(self) -> float:
        """Return the time in seconds, once the device has finished its work."""
        devices.synchronize(self.world.device)
        return time.perf_counter()

    def _profiler(self) -> AbstractContextManager[Any]:
        return devices.profiler(self.world.device, self.folder.profile)

    def _train_and_validate_epoch(self) -> None:
        position = self.state.position
        with self.phase("train"):
            work = self._train_epoch()
        valid = self._validate() if position.epoch % self.config.eval.every == 0 else {}
        self._log_epoch(work, valid)
        if valid:
            position.curve.append((position.epoch, best_value(position, self.monitor)))
            if self.watch:
                self.watch(position, self.monitor, self._finished())

    def _train_epoch(self) -> Work:
        """Train for one epoch, advance the run's position, and return the timed work."""
        task = self.task
        position = self.state.position
        start = self._clock()
        # An epoch's randomness follows from the seed and its number alone, so a resumed run repeats an unbroken one.
        random = np.random.default_rng([self.config.seed, 1, position.epoch])
        devices.seed(self.world.device, int(random.integers(2**62)) + task.sharing.seed_offset)
        task.model.train()
        task.model.start_epoch(position.epoch)
        losses, work, warm_up_seconds = self._run_steps(random)
        task.model.eval()
        task.sharing.end_epoch(task.model)

        position.loss = self._mean_loss(losses.losses, losses.samples)
        terms = {name: self._mean_loss(values, losses.samples) for name, values in losses.terms.items()}
        self.board.scalars("loss", terms, position.epoch + 1)
        if not math.isfinite(position.loss):
            raise InputError(f"the loss became {position.loss} in epoch {position.epoch + 1}; lower train.lr")
        work["seconds"] = self._clock() - start - warm_up_seconds
        position.epoch += 1

        # A first epoch of one step is all warm-up. It counts towards the throughput only if nothing else will.
        is_only_warm_up = self._is_first_epoch and task.steps <= 1
        if not is_only_warm_up or (self._finished() and not position.timed["steps"]):
            position.timed = {name: total + work[name] for name, total in position.timed.items()}
        self._is_first_epoch = False
        return work

    def _run_steps(self, random: np.random.Generator) -> tuple[_EpochLosses, Work, float]:
        """Train on an epoch's batches. Only a warm-up step waits for the device.

        Returns:
            The steps' losses, their work without its seconds, and the seconds of the warm-up step, if there was one.
        """
        task = self.task
        device = self.world.device
        losses = _EpochLosses()
        work: Work = {"steps": 0, "samples": 0, "edges": 0}
        warm_up_seconds = 0.0
        # `backward` would enqueue a tensor of 1 for each step. A CPU is not given one: torch imports SymPy to check it.
        unit_gradient = None if device.type == "cpu" else torch.ones((), device=device)

        epoch_batches = task.batches(random)  # which may set `task.steps`
        audit = self.simulation.audit_steps(task.steps) if self.simulation else nullcontext()
        progress = track_progress(epoch_batches, task.steps, f"epoch {self.state.position.epoch + 1}")
        with audit, ExitStack() as profiling, progress as batches:
            for index, batch in enumerate(batches):
                is_warm_up = self._is_first_epoch and index == 0 and task.steps > 1  # it compiles kernels
                warm_up_start = self._clock() if is_warm_up else 0.0
                if self._starts_profile_at(index):
                    profiling.enter_context(self._profiler())
                    self._profiles = False
                with self.check.comparing("The first step") if self.check else nullcontext():
                    step = task.loss(batch)
                    step.loss.backward(None if unit_gradient is None else unit_gradient.view(step.loss.shape))
                    self.state.step()
                self.check = None
                losses.add(step)
                if is_warm_up:
                    warm_up_seconds = self._clock() - warm_up_start
                    continue
                work["steps"] += 1
                work["samples"] += step.samples
                work["edges"] += step.edges
                if index == PROFILED_STEPS:
                    profiling.close()
        return losses, work, warm_up_seconds

    def _starts_profile_at(self, index: int) -> bool:
        """Return whether the profile begins with this step of the epoch. It avoids the warm-up and the checked step."""
        if not self._profiles or index != min(1, self.task.steps - 1):
            return False
        is_last_epoch = self.state.position.epoch + 1 >= self.config.train.epochs
        return self.check is None or is_last_epoch

    def _mean_loss(self, weighted_losses: list[tuple[Tensor, float]], samples: int) -> float:
        """Return a sample's mean loss over all ranks, from each step's loss and weight. It waits for the device."""
        losses = torch.stack([loss for loss, _ in weighted_losses]).float().cpu().numpy()
        weights = np.array([weight for _, weight in weighted_losses], np.float32)
        with np.errstate(all="ignore"):  # the caller reports a loss that is not finite
            total = np.cumsum(losses * weights)[-1]  # adds in step order, where `sum` would add pairwise
        return self.task.sharing.total(float(total)) / samples

    def _validate(self) -> dict[str, float]:
        """Return the validation metrics, or {} without validation data. Keep the weights if they are the best yet."""
        if not len(self.task.data.valid):
            return {}
        position = self.state.position
        with self.phase("eval"):
            valid = self.task.evaluator.validate(self.config.eval)
        if not self.task.evaluator.selects:  # the latest epoch then always counts as the best
            position.best_valid = {}
        if record_validation(position, self.config.train, self.monitor, valid):
            self.state.keep_as_best()
        return valid.metrics

    def _log_epoch(self, work: Work, valid: dict[str, float]) -> None:
        position = self.state.position
        throughput = self.throughput(work)
        train: dict[str, Any] = {"loss": position.loss, "lr": self.config.train.lr_at(position.step)}
        groups = {"train": train, "valid": valid, "throughput": throughput or {}, **self.task.curves()}
        for group, values in groups.items():
            self.board.scalars(group, values, position.epoch)
        line = f"epoch {position.epoch}/{self.config.train.epochs}  loss {position.loss:.4f}"
        if valid:
            line += f"  valid {self.monitor} {valid[self.monitor]:.4f}"
        if throughput:
            line += f"  {throughput['samples_per_s']:,.0f} samples/s"
        log.info(line)
