"""Where downloads and reusable results are kept."""

from ops_ascend.runtime.cache import cache_folder

__all__ = ["cache_folder"]
