import logging

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.feature_extraction.text import TfidfVectorizer

from gnn_ascend.data.own_graph import OwnGraph
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from tests.support import load_checked

COUNT = 120
ROW, RANDOM = np.arange(COUNT), np.random.default_rng(0)
BASE = pd.DataFrame({"node": [f"n{k}" for k in ROW], "label": np.array(["x", "y", "z"])[ROW % 3]})
EDGES = pd.DataFrame({"src": BASE["node"], "dst": np.roll(BASE["node"], 1)})
COLUMNS = {
    "age": ("number", np.where(ROW % 10, RANDOM.normal(size=COUNT), np.nan)),
    "views": ("count", np.exp(RANDOM.normal(4, 2, COUNT)).astype(int)),
    "paid": ("boolean", ROW % 2 == 0),
    "city": ("category", RANDOM.choice(["Oslo", "San José", None], COUNT)),
    "shop_id": ("category", RANDOM.integers(5, size=COUNT)),
    "tags": ("list", ["|".join(RANDOM.choice(list("abcde"), 2)) for _ in ROW]),
    "about": ("text", [" ".join(RANDOM.choice(["red", "green", "Tea", "pot", "tall"], 6)) for _ in ROW]),
    "joined": ("date", pd.date_range("2020-01-01", periods=COUNT, freq="5D")),
}
FULL = BASE.assign(**{name: values for name, (_, values) in COLUMNS.items()})


def load(nodes, edges=EDGES, links=False, **settings):
    return load_checked(
        OwnGraph(**settings), Request("classification", tables={"nodes": nodes, "edges": edges}, links=links)
    )


def test_each_kind_of_column_gives_the_same_from_memory_and_from_files(tmp_path):
    data = load(FULL)
    assert {x["name"]: x["kind"] for x in data.recipe["columns"]} == {name: x for name, (x, _) in COLUMNS.items()}
    FULL.to_csv(tmp_path / "n.csv"), FULL.to_parquet(tmp_path / "n.parquet")
    FULL.to_csv(tmp_path / "n.txt", sep=";", decimal=",", date_format="%d.%m.%Y", na_rep="NULL")
    for name in ("n.csv", "n.parquet", "n.txt"):
        read = OwnGraph(nodes=str(tmp_path / name)).load(Request("classification", tables={"edges": EDGES}))
        assert read.features == pytest.approx(data.features, abs=1e-5)


def test_transforms_are_fitted_on_the_training_nodes():
    data = load(FULL[["node", "label", "age", "views", "about"]])
    age, logs = FULL["age"].to_numpy(), np.log1p(FULL["views"].to_numpy())
    wanted = [np.nan_to_num((age - np.nanmean(age[data.train])) / np.nanstd(age[data.train])), np.isnan(age)]
    wanted.append((logs - logs[data.train].mean()) / logs[data.train].std())
    words = TfidfVectorizer(binary=True).fit(FULL["about"][data.train]).transform(FULL["about"]).toarray()
    assert data.features == pytest.approx(np.column_stack([*wanted, words]), abs=1e-5)


def test_wide_columns_stay_sparse_and_a_setting_overrides_a_kind():
    data = load(BASE.assign(tags=["|".join(map(str, RANDOM.integers(9000, size=9))) for _ in ROW]))
    assert scipy.sparse.issparse(data.features) and data.features.shape[1] > 500
    assert load(FULL[["node", "label", "shop_id"]], columns={"Shop ID": "number"}).features.shape[1] == 1
    with pytest.raises(InputError, match="dataset.columns names 'nope'"):
        load(FULL, columns={"nope": "text"})


@pytest.mark.parametrize(
    ("column", "values", "warning"),
    [
        ("facebook_id", RANDOM.permutation(COUNT) * 977, "looks like an id"),
        ("page", RANDOM.permutation(COUNT) + 1, "looks like an id"),
        ("label_y", ROW % 3 == 1, "gives the label away"),
        ("not_z", (ROW % 3 != 2) * 1.0, "gives the label away"),
        ("is_train", ROW < 70, ""),
        ("url", [f"/p/{k}" for k in ROW], "looks like an id"),
        ("y_code", (ROW + 1) % 3, "gives the label away"),
        *((name, ROW // 2, "") for name in ("__index_level_0__", "level_0", "Unnamed: 0.1", "label_encoded")),
    ],
)
def test_what_leaks_is_no_feature(caplog, column, values, warning):
    with caplog.at_level(logging.WARNING):
        assert load(BASE.assign(**{column: values})).features is None
    assert warning in caplog.text


def test_distinct_quantities_are_features():
    data = load(BASE.assign(sqft=500 + RANDOM.permutation(COUNT), market_cap=RANDOM.integers(10**10, 10**13, COUNT)))
    assert data.features.shape[1] == 2


VECTORS = RANDOM.normal(size=(COUNT, 3)).round(3)


@pytest.mark.parametrize(
    "spelled",
    [
        list,
        np.float32,
        str,
        lambda x: str(x.tolist()),
        *(lambda x, mark=mark: mark.join(map(str, x)) for mark in " |,"),
    ],
)
def test_a_vector_in_a_cell_is_as_its_columns(spelled):
    wanted = load(BASE.assign(**dict(zip("abc", VECTORS.T, strict=True)))).features
    assert load(BASE.assign(feat=list(map(spelled, VECTORS)))).features == pytest.approx(wanted, abs=1e-5)
    with pytest.raises(InputError, match="position 1: column 'feat' has a vector of 2 numbers, not 3"):
        load(BASE.assign(feat=[spelled(x[: 2 if row == 1 else 3]) for row, x in enumerate(VECTORS)]))


@pytest.mark.parametrize("word", ["NA", "?", "-1", "unknown", "nan"])
def test_a_word_for_no_label_is_none_among_codes_and_must_be_explained_among_names(word):
    assert load(BASE.assign(label=[("0", "1", word)[k % 3] for k in ROW])).classes == ["0", "1"]
    named = BASE.assign(label=BASE["label"].replace("z", word))
    with pytest.raises(InputError, match="could be a class.*dataset.unlabelled"):
        load(named)
    assert [len(load(named, unlabelled=x).classes) for x in ([], [word])] == [3, 2]


def test_minus_one_beside_one_is_a_class():
    assert load(BASE.assign(label=ROW % 2 * 2 - 1)).classes == ["1", "-1"]


def test_gephi_s_labels_are_only_names():
    nodes = pd.DataFrame({"Id": BASE["node"], "Label": [f"Place {k}" for k in ROW]})
    assert load(nodes, links=True).classes == []
    with pytest.raises(InputError, match="look like names"):
        load(nodes)


def test_masks_are_the_split_and_a_float_label_can_mean_none():
    masks = {"train_mask": ROW < 50, "val_mask": (ROW >= 50) & (ROW < 60), "test_mask": (ROW >= 100).astype(int)}
    data = load(BASE.assign(label=[f"{k % 3 - 1}.0" for k in ROW], **masks), unlabelled=["-1"])
    assert data.classes == ["0", "1"] and data.features is None
    assert [x.tolist() for x in (data.valid, data.test)] == [
        [k for k in ks if k % 3] for ks in (range(50, 60), range(100, 120))
    ]


@pytest.mark.parametrize(
    ("labels", "target", "outputs"),
    [(ROW % 30, "class", 30), (ROW / 7, "number", 1), (ROW**2, "number", 1), (["a|b", "b", "c|a"] * 40, "labels", 3)],
)
def test_the_target_is_found(labels, target, outputs):
    data = load(BASE.assign(label=labels))
    assert (data.target, data.outputs) == (target, outputs)


@pytest.mark.parametrize("labels", [ROW % 30 + 18, ROW % 5 / 2])
def test_an_unclear_target_names_the_setting(labels):
    with pytest.raises(InputError, match="dataset.target=class or number"):
        load(BASE.assign(label=labels))
    assert load(BASE.assign(label=labels), target="number").values[:, 0].tolist() == labels.tolist()


def test_weights_add_up_and_a_given_direction_keeps_its_own():
    edges = pd.DataFrame(
        [("n0", "n1", 1), ("n0", "n1", 2), ("n1", "n0", 1), ("n2", "n1", 2)], columns=["src", "dst", "w"]
    )
    data = load(BASE, edges, weight="w")
    assert dict(zip(map(tuple, data.edges.tolist()), (2 * data.weights).tolist(), strict=True)) == {
        (0, 1): 3,
        (1, 0): 1,
        (2, 1): 2,
        (1, 2): 2,
    }
    with pytest.raises(InputError, match="position 1: the column 'w' must be above 0"):
        load(BASE, edges.assign(w=[1, -1, 1, 1]), weight="w")


def test_held_out_links_pass_no_messages_in_either_direction():
    data = load(BASE, links=True)
    shown = set(map(frozenset, data.edges[data.message_edge_mask()].tolist()))
    assert shown == set(map(frozenset, data.train.tolist())) and (len(data.valid), len(data.test), len(shown)) == (
        6,
        12,
        102,
    )


def test_feature_files_under_a_wrong_name(tmp_path):
    with (tmp_path / "x.npz").open("wb") as file:
        np.save(file, np.eye(COUNT))
    assert load(BASE, features=str(tmp_path / "x.npz")).features.shape == (COUNT, COUNT)
    torch.save(torch.eye(COUNT), tmp_path / "x.pt")
    with pytest.raises(InputError, match="Save a torch tensor with"):
        load(BASE, features=str(tmp_path / "x.pt"))


@pytest.mark.parametrize("twin", ["X", "\uff58", "X|y"])
def test_labels_that_differ_only_in_spelling_are_named(twin, caplog):
    with caplog.at_level(logging.WARNING):
        load(BASE.assign(label=BASE["label"].replace("z", twin)))
    assert "are kept apart" in caplog.text
