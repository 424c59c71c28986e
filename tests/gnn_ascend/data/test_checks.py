from types import SimpleNamespace

import numpy as np
import pytest

from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from tests.support import load_checked

RATINGS = {"user_ids": [7, 8], "item_ids": "xyz", "train": [[1, 0], [0, 1], [1, 0]], "valid": [], "test": [[0, 2]]}
RATINGS["values"] = {"train": [1, 2, 3], "test": [4]}
NODES = {"node_ids": "abc", "classes": [0, 1], "edges": [[2, 0], [0, 1], [2, 0]], "features": np.eye(3)}
NODES |= {"labels": [0, 1, -1], "train": [0], "valid": [], "test": [1]}


def test_what_can_be_established_is():
    ratings, nodes = Ratings(**RATINGS).checked(), Nodes(**NODES).checked()
    assert (ratings.user_ids, ratings.train.tolist()) == (["7", "8"], [[0, 1], [1, 0]])
    assert ratings.values["train"].tolist() == [2, 3] and RATINGS["values"]["train"] == [1, 2, 3]
    assert (nodes.classes, nodes.edges.tolist(), nodes.features.dtype) == (["0", "1"], [[0, 1], [2, 0]], np.float32)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (Ratings, {"test": [[0, 1]]}, "1 pairs in both train and test, such as the user '7' with the item 'y'"),
        (Ratings, {"test": [[0, 3]]}, "test holds the index 3"),
        (Ratings, {"test": [[-1, 0]]}, "test holds the index -1"),
        (Ratings, {"test": [[0.5, 1]]}, "whole numbers"),
        (Ratings, {"test": [[0, 1, 1]]}, "two columns"),
        (Ratings, {"test": [], "values": {"train": [1, 2, 3]}}, "test split is empty"),
        (Ratings, {"user_ids": [7, "7"]}, "user_ids holds '7' twice"),
        (Ratings, {"values": {"train": [1, 2]}}, "a finite number for each of 3 pairs"),
        (Ratings, {"relations": {"item-tag": [[0, 0]]}}, "relation item-tag must join"),
        (Ratings, {"relations": {"item-tag": [[0, 4]]}, "sizes": {"tag": 2}}, "holds the index 4"),
        (Ratings, {"metapaths": [["item", "tag", "item"]]}, "unknown relation"),
        (Nodes, {"test": [0]}, "'a' more than once"),
        (Nodes, {"test": [2]}, "'c' with no label"),
        (Nodes, {"test": [False, True, False]}, "whole numbers"),
        (Nodes, {"labels": [0, 1]}, "2 labels for 3 nodes"),
        (Nodes, {"labels": [0, 2, 0]}, "labels holds the index 2"),
        (Nodes, {"edges": [[0, 3]]}, "edges holds the index 3"),
        (Nodes, {"features": np.eye(2)}, "must have 3 rows"),
        (Nodes, {"features": np.diag([1, np.inf, 1])}, "the node 'b', holds NaN or infinity"),
    ],
)
def test_what_cannot_is_refused(kind, change, message):
    with pytest.raises(InputError, match=message):
        data = kind(**(RATINGS if kind is Ratings else NODES) | change)
        load_checked(
            SimpleNamespace(load=lambda request: data), Request("rating" if kind is Ratings else "classification")
        )


def test_data_for_another_task_is_refused():
    with pytest.raises(InputError, match="must return Interactions for ranking, not Nodes"):
        load_checked(SimpleNamespace(load=lambda request: Nodes(**NODES)), Request("ranking"))
