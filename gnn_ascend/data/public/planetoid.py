"""Read Cora, Citeseer and Pubmed from their Python 2 pickles, without letting a pickle run arbitrary code."""

from __future__ import annotations

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from gnn_ascend.data.nodes import Nodes, tidy_edges
from gnn_ascend.data.public.numbers import read_number_file
from gnn_ascend.errors import InputError

VALIDATION_NODES = 500  # in the standard split, these follow the training nodes
# All that the published pickles need, by the (module, name) under which they ask for it.
_ALLOWED_GLOBALS = {
    ("scipy.sparse.csr", "csr_matrix"): scipy.sparse.csr_matrix,
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],  # it has moved in NumPy 2
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
}


class _RestrictedUnpickler(pickle.Unpickler):
    """Loads only pickles of arrays, sparse matrices and containers."""

    def find_class(self, module: str, name: str) -> Any:
        """Return the class or function that a pickle asks for, or raise UnpicklingError if it is not allowed."""
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        return _ALLOWED_GLOBALS[module, name]


def _unpickle(path: Path) -> Any:
    """Return a pickle's content. A sparse matrix is returned as a dense array."""
    with path.open("rb") as file:
        try:
            content = _RestrictedUnpickler(file, encoding="latin1").load()  # NumPy's Python 2 pickles need latin1
            if scipy.sparse.issparse(content):
                content.check_format()  # `toarray` would follow bad indices out of bounds
                return content.toarray()
            return content
        except Exception as error:  # a damaged pickle can raise anything
            raise InputError(f"{path} is refused, or truncated or corrupt: {error}") from None


def read_planetoid(paths: list[Path]) -> Nodes:
    """Read a citation graph in the Planetoid format, with its standard split into training, validation and test nodes.

    Args:
        paths: seven files, in this order. `y` has the one-hot labels of the training nodes. `allx` and `ally` have the
            features and labels of all nodes outside the test set, which are numbered first. `tx` and `ty` have those of
            the test nodes. `graph` has each node's neighbours. `test.index` has the node of each row of `tx`.

    Raises:
        InputError: if a file is damaged, or if the files do not fit together.
    """
    *pickle_paths, test_index_path = paths
    train_labels, non_test_features, non_test_labels, test_features, test_labels, neighbours = map(
        _unpickle, pickle_paths
    )
    test_nodes = read_number_file(test_index_path).column(0).astype(np.int64)
    if len(test_nodes) != len(test_features):
        raise InputError(
            f"{test_index_path} is truncated or corrupt: it lists {len(test_nodes)} nodes, not {len(test_features)}"
        )

    try:
        num_nodes = len(neighbours)
        listed_nodes = np.concatenate([np.arange(len(non_test_features)), test_nodes])
        # Citeseer has nodes that no file lists. They stay, with zero features and no label.
        features = np.zeros((num_nodes, non_test_features.shape[1]), np.float32)
        features[listed_nodes] = np.vstack([non_test_features, test_features])
        labels = np.full(num_nodes, -1)
        labels[listed_nodes] = np.vstack([non_test_labels, test_labels]).argmax(1)
        edges = np.array([(node, neighbour) for node, adjacent in neighbours.items() for neighbour in adjacent])
        edges = np.arange(num_nodes)[edges]  # raises IndexError for a node that does not exist
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"the files in {paths[0].parent} do not belong together: {error}") from None

    node_ids = list(map(str, range(num_nodes)))
    classes = list(map(str, range(non_test_labels.shape[1])))
    num_train = len(train_labels)
    train = np.arange(num_train)
    valid = np.arange(num_train, min(num_train + VALIDATION_NODES, len(non_test_features)))
    edges = tidy_edges(edges, symmetric=True)
    return Nodes(node_ids, classes, edges, features, labels, train, valid, np.sort(test_nodes))
