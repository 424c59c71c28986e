"""Before any data loads: say what will compute, and check that it can."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch

import ops_ascend as ops
from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from ops_ascend import devices, install, npu
from ops_ascend.runtime.cache import cache_folder
from ops_ascend.verify import selfcheck
from trainer.config.model_spec import ModelSpec
from trainer.parallel.world import World
from trainer.reporting.progress import tracking


def announce(device: str, backend: str, world: World) -> dict[str, Any]:
    """Log what those two settings led to, and return it with all versions, for the run's record."""
    if backend == "dgl" and (world.device.type == "npu" or importlib.util.find_spec("dgl") is None):
        raise InputError("backend=dgl needs DGL (the extra `dgl`) and a device that it knows: cpu or cuda")
    versions, label, backend = (
        devices.describe(world.device),
        devices.label(world.device),
        ops.backend_name(world.device),
    )
    chosen = f"device=auto chose {label}" if device == "auto" else f"Device {label}"
    ranks = f", {world.size} ranks" if world.size > 1 else ""
    log.info(f"{chosen} ({versions['chip']}, {torch.get_num_threads()} threads{ranks}); back end: {backend}")
    if device == "auto" and world.device.type != "npu" and "torch_npu" in versions:
        log.warning(f"torch_npu is installed, but no NPU is used: {'; '.join(npu.missing_for_device())}")
    if "cann" in versions and (problem := install.pairing_problem(versions)):
        log.warning(f"{problem}. `python -m ops_ascend.doctor` gives the commands that mend it")
    return {
        "device": label,
        "backend": backend,
        "ranks": world.size,
        "threads": torch.get_num_threads(),
        "versions": versions,
    }


def _announced(builds: Iterable[None], count: int, title: str) -> AbstractContextManager[Iterable[None]]:
    log.info(title)
    return tracking(builds, count, "kernels")


def check_kernels(spec: ModelSpec, world: World, stored: bool) -> None:
    """A wrong name in the model's `operators` is refused on every device, unless it is a `stored` run's."""
    operators = [spec.cls.operators] if isinstance(spec.cls.operators, str) else spec.cls.operators
    if unknown := [name for name in operators or () if not selfcheck.is_known(name)]:
        problem = (
            f"{spec.cls.__name__}.operators names {unknown[0]!r}, which is none of {', '.join(selfcheck.OPERATORS)}"
        )
        if not stored:
            raise InputError(problem)
        log.warning(f"{problem}. An accelerator checks them all")
        operators = None
    if ops.backend_name(world.device) != "ascend" or npu.is_simulated(world.device):
        return
    unused = spec.cls.unused_operators(spec.settings)
    operators = operators and tuple(name for name in operators if name not in unused)
    dim = spec.settings.get("dim")
    width = min(max(dim, 1), 2048) if isinstance(dim, int) else 64
    try:
        with warnings.catch_warnings(record=True) as caught:
            checked = selfcheck.check_once(world.device, operators, width, cache_folder("checks"), _announced)
    except npu.Unavailable as error:
        raise InputError(str(error)) from None
    for warning in caught:  # so that they reach the run's log
        log.warning(str(warning.message))
    if checked:
        log.info("The model's kernels agree with the reference on this device")
