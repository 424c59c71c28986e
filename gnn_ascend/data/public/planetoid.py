"""The Python 2 pickles of Cora, Citeseer and Pubmed, read without running anything that they ask for."""

from __future__ import annotations

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.data.public.numbers import read_numbers
from gnn_ascend.errors import InputError

VALIDATION_NODES = 500
_ALLOWED = {
    ("scipy.sparse.csr", "csr_matrix"): scipy.sparse.csr_matrix,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return _ALLOWED[module, name]


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            content = _Restricted(file, encoding="latin1").load()
            if scipy.sparse.issparse(content):
                content.check_format()
                return content.toarray()
            return content
        except Exception as error:  # a damaged pickle raises anything
            raise InputError(f"{path} is refused, or truncated or corrupt: {error}") from None


def read_planetoid(paths: list[Path]) -> Nodes:
    """`paths` are the files y, allx, ally, tx, ty, graph and test.index. Row k of tx is node test.index[k]."""
    y, allx, ally, tx, ty, graph = map(_unpickle, paths[:-1])
    test = read_numbers(paths[-1]).column(0).astype(np.int64)
    if len(test) != len(tx):
        raise InputError(f"{paths[-1]} is truncated or corrupt: it lists {len(test)} nodes, not {len(tx)}")
    try:
        count, rows = len(graph), np.concatenate([np.arange(len(allx)), test])
        # Citeseer has ids with no features or label. They stay, unlabelled.
        features, labels = np.zeros((count, allx.shape[1]), np.float32), np.full(count, -1)
        features[rows], labels[rows] = np.vstack([allx, tx]), np.vstack([ally, ty]).argmax(1)
        edges = np.arange(count)[np.array([(node, other) for node, others in graph.items() for other in others])]
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"the files in {paths[0].parent} do not belong together: {error}") from None
    names = [list(map(str, range(size))) for size in (count, ally.shape[1])]
    train, valid = np.arange(len(y)), np.arange(len(y), min(len(y) + VALIDATION_NODES, len(allx)))
    return Nodes(names[0], names[1], tidy_edges(edges, True), features, labels, train, valid, np.sort(test))
