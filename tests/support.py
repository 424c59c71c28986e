"""What tests need from the machine, and ways to run the product as a user does."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from torch.utils import backend_registration

from ops_ascend.runtime.dgl_import import import_dgl

ROOT = Path(__file__).parents[1]


def need(present, reason):
    """In CI a missing thing fails; elsewhere it skips."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_dgl():
    need(importlib.util.find_spec("dgl"), "DGL is not installed")
    return import_dgl()


def need_simulator():
    need(importlib.util.find_spec("triton"), "Triton is not installed")
    need(hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), "torch is too old to simulate")


def need_data(name):
    folder = Path(os.environ.get("GNN_ASCEND_DATA", "unset"), name)
    need(folder.is_dir(), f"GNN_ASCEND_DATA has no {name}")
    return folder.resolve()


def environment(**extra):
    return {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])), **extra}


def python(*args, cwd=ROOT, succeeds=True, **extra):
    """Run Python in a new process, and return all that it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        cwd=cwd,
        env=environment(**extra),
        capture_output=True,
        text=True,
        timeout=500,
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, output
    assert succeeds or "Traceback" not in output, output
    return output
