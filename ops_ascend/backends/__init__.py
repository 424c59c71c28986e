"""The base class of back ends, the choice among them, and a package of kernels for each."""

from ops_ascend.backends.base import Backend, Hops
from ops_ascend.backends.choice import backend_for, backend_name, load, use_backend

__all__ = ["Backend", "Hops", "backend_for", "backend_name", "load", "use_backend"]
