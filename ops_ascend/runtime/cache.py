"""The place on disk where downloads and reusable results are kept."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """Return the path of the cache's subfolder `name`, without creating it.

    The cache is the folder in the environment variable GNN_ASCEND_CACHE, or else "gnn-ascend" in the user's cache
    folder, such as ~/.cache on Linux.
    """
    root = os.environ.get("GNN_ASCEND_CACHE") or platformdirs.user_cache_dir("gnn-ascend")
    return Path(root, name)
