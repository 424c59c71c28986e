"""An import of DGL that works beside a torch that is newer than DGL."""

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
    """Import and return the `dgl` module, even beside a release of torch that DGL was not built for.

    DGL 2 does not import without a library of GraphBolt, its data loader, for this very release of torch. Message
    passing does not need GraphBolt, so if that library is missing, an empty module stands in for `dgl.graphbolt`.
    """
    os.environ.setdefault("DGLBACKEND", "pytorch")
    if "dgl" not in sys.modules and _graphbolt_cannot_load():
        sys.modules.setdefault("dgl.graphbolt", types.ModuleType("dgl.graphbolt"))
    return importlib.import_module("dgl")


def _graphbolt_cannot_load() -> bool:
    """Return whether the installed DGL has GraphBolt, but no library of it for this release of torch."""
    spec = importlib.util.find_spec("dgl")
    if spec is None or spec.origin is None:
        return False
    folder = Path(spec.origin).with_name("graphbolt")
    torch_release = torch.__version__.partition("+")[0]
    return folder.is_dir() and not any(folder.glob(f"*pytorch_{torch_release}.*"))
