"""Import DGL beside a torch that is newer than it."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import types
from pathlib import Path
from typing import Any

import torch


def import_dgl() -> Any:
    """DGL 2 does not import without a GraphBolt library for this very torch. Message passing needs none."""
    os.environ.setdefault("DGLBACKEND", "pytorch")
    spec = None if "dgl" in sys.modules else importlib.util.find_spec("dgl")
    if spec is not None and spec.origin is not None:
        folder = Path(spec.origin).with_name("graphbolt")
        if folder.is_dir() and not any(folder.glob(f"*pytorch_{torch.__version__.partition('+')[0]}.*")):
            sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))
    return importlib.import_module("dgl")
