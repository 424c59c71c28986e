"""Before any data loads: log which device and back end will compute, and check that the model can run there."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Iterable, Sequence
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
from trainer.reporting.progress import track_progress

# The kernels are checked at the width `model.dim`.
DEFAULT_CHECK_WIDTH = 64  # for a model without that setting
MAX_CHECK_WIDTH = 2048


def announce_device(device: str, backend: str, world: World) -> dict[str, Any]:
    """Log the hardware and the back end that the settings `device` and `backend` led to, and warn of a bad NPU setup.

    Returns:
        The "device", "backend", "ranks", "threads" and software "versions", for the run's record.

    Raises:
        InputError: if `backend` is "dgl", and DGL is missing or does not support the device.
    """
    if backend == "dgl" and (world.device.type == "npu" or importlib.util.find_spec("dgl") is None):
        raise InputError("backend=dgl needs DGL (the extra `dgl`) and a device that it knows: cpu or cuda")
    versions = devices.describe(world.device)
    label = devices.label(world.device)
    backend_name = ops.backend_name(world.device)
    threads = torch.get_num_threads()

    heading = f"device=auto chose {label}" if device == "auto" else f"Device {label}"
    hardware = f"{versions['chip']}, {threads} threads"
    if world.size > 1:
        hardware += f", {world.size} ranks"
    log.info(f"{heading} ({hardware}); back end: {backend_name}")
    if device == "auto" and world.device.type != "npu" and "torch_npu" in versions:
        log.warning(f"torch_npu is installed, but no NPU is used: {'; '.join(npu.missing_for_device())}")
    if "cann" in versions:
        problem = install.pairing_problem(versions)
        if problem:
            log.warning(f"{problem}. `python -m ops_ascend.doctor` gives the commands that mend it")
    return {"device": label, "backend": backend_name, "ranks": world.size, "threads": threads, "versions": versions}


def show_build_progress(builds: Iterable[None], count: int, title: str) -> AbstractContextManager[Iterable[None]]:
    """Log the `title`, and show the progress of `count` kernel builds while the `with` block iterates over them."""
    log.info(title)
    return track_progress(builds, count, "kernels")


def _declared_operators(spec: ModelSpec, stored: bool) -> Sequence[str] | None:
    """Return the names in the model's `operators`, or None if all operators must be checked."""
    operators = spec.cls.operators
    if operators is None:
        return None
    names = [operators] if isinstance(operators, str) else operators
    for name in names:
        if not selfcheck.is_known(name):
            problem = f"{spec.cls.__name__}.operators names {name!r}, which is none of {', '.join(selfcheck.OPERATORS)}"
            if not stored:
                raise InputError(problem)
            log.warning(f"{problem}. An accelerator checks them all")
            return None
    return names


def _require_bfloat16(spec: ModelSpec, device: torch.device) -> None:
    """Raise InputError if the model's setting `half` asks for bfloat16 on a chip that has none."""
    if spec.settings.get("half") is True and npu.is_before_a2(device):
        raise InputError(
            f"model.half=true needs bfloat16, which an {npu.chip_name(device)} does not have. "
            "Train with model.half=false, or use device=cpu"
        )


def check_model(spec: ModelSpec, world: World, stored: bool) -> None:
    """Refuse to train a model that names an unknown operator, or that needs a type which the device lacks.

    Args:
        stored: whether the model comes from an existing run. An unknown name is then a warning, not an InputError.
    """
    _declared_operators(spec, stored)
    _require_bfloat16(spec, world.device)


def check_kernels(spec: ModelSpec, world: World, stored: bool) -> None:
    """Check the Ascend kernels of a loaded run's model against the reference, on seeded graphs. A pass is cached.

    With another back end, or on the simulator, this does only what `check_model` does.

    Args:
        stored: whether the model comes from an existing run. An unknown name is then a warning, not an InputError.
    """
    declared = _declared_operators(spec, stored)
    _require_bfloat16(spec, world.device)
    if not selfcheck.compiles_kernels(world.device):
        return
    unused = spec.cls.unused_operators(spec.settings)
    operators = None if declared is None else tuple(name for name in declared if name not in unused)
    dim = spec.settings.get("dim")
    width = min(max(dim, 1), MAX_CHECK_WIDTH) if isinstance(dim, int) else DEFAULT_CHECK_WIDTH
    try:
        with warnings.catch_warnings(record=True) as caught:
            checked = selfcheck.check_once(world.device, operators, width, cache_folder("checks"), show_build_progress)
    except npu.Unavailable as error:
        raise InputError(str(error)) from None
    for warning in caught:  # so that they reach the run's log
        log.warning(str(warning.message))
    if checked:
        log.info("The model's kernels agree with the reference on this device")
