"""The place on disk where downloads and reusable results are kept."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """Return the subfolder `name` of GNN_ASCEND_CACHE, or else of the user's cache folder. It is not created."""
    root = os.environ.get("GNN_ASCEND_CACHE") or platformdirs.user_cache_dir("gnn-ascend")
    return Path(root, name)
