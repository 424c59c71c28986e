"""Where downloads and reusable results are kept."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("GNN_ASCEND_CACHE") or platformdirs.user_cache_dir("gnn-ascend"), name)
