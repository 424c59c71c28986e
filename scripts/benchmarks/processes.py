"""Run work in a new process, so that its time includes start-up or its peak memory is its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_CALL_AND_MEASURE = """
import time, torch
from ops_ascend import devices
start = time.perf_counter()
work()
print(time.perf_counter() - start, devices.peak_memory(torch.device("cpu")) / 1e9)
"""


def run_python(*arguments: str, ranks: int = 1, env: Mapping[str, str] | None = None) -> str:
    """Run a new Python interpreter with these command-line arguments, and return its standard output.

    Args:
        ranks: the number of processes. More than one are started by torchrun.
        env: environment variables to add to those of this process.
    """
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []
    command = [sys.executable, *launcher, *arguments]
    return subprocess.check_output(command, text=True, env={**os.environ, **(env or {})})


def time_trainer(*overrides: str, ranks: int = 1, env: Mapping[str, str] | None = None) -> float:
    """Run `python -m trainer` with these command-line overrides, and return its wall time in seconds.

    Args:
        ranks: the number of processes. More than one are started by torchrun.
        env: environment variables to add to those of this process.
    """
    start = time.perf_counter()
    run_python("-m", "trainer", *overrides, ranks=ranks, env=env)
    return time.perf_counter() - start


def run_trainer(
    *overrides: str, ranks: int = 1, env: Mapping[str, str] | None = None, run_dir: str | None = None
) -> dict[str, Any]:
    """Run `python -m trainer` with these overrides, and return its metrics.json with the wall seconds under "wall".

    Args:
        ranks: the number of processes.
        env: environment variables to add to those of this process.
        run_dir: where to keep the run. By default the run is deleted.
    """
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(run_dir or temporary)
        seconds = time_trainer(*overrides, f"run_dir={folder}", ranks=ranks, env=env)
        return {"wall": seconds, **json.loads((folder / "metrics.json").read_text())}


def measure_in_new_process(code: str, *arguments: object) -> tuple[float, float]:
    """Run Python source that defines `work()` in a new process, and call that function there.

    The source finds `arguments` in `sys.argv[1:]`.

    Returns:
        The seconds that `work()` took, and the process's peak memory in gigabytes.
    """
    output = run_python("-c", code + _CALL_AND_MEASURE, *map(str, arguments))
    seconds, gigabytes = output.split()[-2:]
    return float(seconds), float(gigabytes)


def peak_gigabytes(result: Mapping[str, Any]) -> float:
    """Return a run's peak memory in gigabytes, from the content of its metrics.json."""
    return result["throughput"]["peak_memory_mb"] / 1000
