"""Before any data loads: say what will compute, and check that it can."""

from __future__ import annotations

import importlib.util
from typing import Any

import torch

import ops_ascend as ops
from gnn_ascend.cache import cache_folder
from gnn_ascend.errors import InputError
from ops_ascend.runtime import devices, npu
from ops_ascend.verify import selfcheck
from trainer.config.settings import Config
from trainer.parallel.world import World
from trainer.reporting.progress import log


def announce(config: Config, world: World) -> dict[str, Any]:
    """Log the device and the back end, and return them with all versions, for the run's record."""
    if config.backend == "dgl" and (world.device.type == "npu" or importlib.util.find_spec("dgl") is None):
        raise InputError("backend=dgl needs DGL (the extra `dgl`) and a device that it knows: cpu or cuda")
    versions, label, backend = (
        devices.describe(world.device),
        devices.label(world.device),
        ops.backend_name(world.device),
    )
    chosen = f"device=auto chose {label}" if config.device == "auto" else f"Device {label}"
    ranks = f", {world.size} ranks" if world.size > 1 else ""
    log.info(f"{chosen} ({versions['chip']}, {torch.get_num_threads()} threads{ranks}); back end: {backend}")
    if config.device == "auto" and world.device.type != "npu" and "torch_npu" in versions:
        log.warning(f"torch_npu is installed, but no NPU is used: {'; '.join(npu.missing_for_device())}")
    if "cann" in versions and (problem := npu.pairing_problem(versions)):
        log.warning(problem)
    return {
        "device": label,
        "backend": backend,
        "ranks": world.size,
        "threads": torch.get_num_threads(),
        "versions": versions,
    }


def check_kernels(config: Config, world: World) -> None:
    if ops.backend_name(world.device) != "ascend" or npu.is_simulated(world.device):
        return
    dim = config.model.get("dim")
    width = min(max(dim, 1), 2048) if isinstance(dim, int) else 64
    try:
        if selfcheck.check_once(world.device, config.model_class().operators, width, cache_folder("checks")):
            log.info("The model's kernels agree with the reference on this device")
    except npu.Unavailable as error:
        raise InputError(str(error)) from None
