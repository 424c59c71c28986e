import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

from gnn_ascend.data import disk
from gnn_ascend.data.log_rows import sort_rows
from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.own_graph import OwnGraph
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError

LOG = "user,item,rating,time\na,x,5,1\na,y,1,2\na,z,4,3\na,x,3,9\nb,x,5,4\nb,y,4,5\nc,w,5,6\n"


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return write


def named(data, pairs):
    users, items = data.user_ids + data.later_user_ids, data.item_ids + data.later_item_ids
    return {users[user] + items[item] for user, item in pairs}


@pytest.mark.parametrize(
    ("settings", "test", "everything"),
    [
        ({"split": "last"}, "by", "ax ay az bx by cw"),  # a's last row repeats a pair
        ({"train": 0.7}, "cw", "ax ay az bx by cw"),
        ({"cut": "5"}, "by cw", "ax ay az bx by cw"),
        ({"split": "last", "min_rating": 4}, "az by", "ax az bx by cw"),  # a dislikes x only after the cut
    ],
)
def test_worked_splits(write, settings, test, everything):
    data = OwnEvents(path=write("log", LOG), **settings).load(Request("ranking"))
    assert named(data, data.test) == set(test.split())
    assert named(data, data.train) == set(everything.split()) - set(test.split())


@pytest.mark.parametrize("seed", range(4))
def test_random_splits_partition_the_distinct_pairs_whatever_the_row_order(write, seed):
    pairs = np.random.default_rng(seed).integers(30, size=(900, 2))
    lines = [f"u{user},i{item}\n" for user, item in pairs]
    data, again = (
        OwnEvents(path=write("log", "user,item\n" + "".join(rows)), valid=0.1).load(Request("ranking", seed))
        for rows in (lines, lines[::-1])
    )
    train, valid, test = (named(data, part) for part in (data.train, data.valid, data.test))
    assert train | valid | test == {f"u{user}i{item}" for user, item in pairs}
    assert len(train) + len(valid) + len(test) == len(train | valid | test) == pytest.approx(5 * len(test), abs=3)
    assert np.array_equal(data.test, again.test) and set(data.train[:, 0]) == set(range(30))


def test_a_test_file_may_bring_new_users_and_never_repeats_training(write):
    data = OwnEvents(path=write("log", LOG), test_path=write("test", "item;user\nx;a\nq;new\n")).load(
        Request("ranking")
    )
    assert named(data, data.test) == {"newq"} and named(data, np.concatenate(data.known_pairs())) == named(
        data, data.train
    )


@pytest.mark.parametrize(
    ("settings", "message"), [({"core": 3}, "dataset.core=3"), ({"min_rating": 6}, "min_rating=6")]
)
def test_a_filter_that_leaves_nothing(write, settings, message):
    with pytest.raises(InputError, match=f"{message} leaves none"):
        OwnEvents(path=write("log", LOG), **settings).load(Request("ranking"))


def test_relations_may_cover_unrated_items_and_miss_rated_ones(write):
    relations = {"item-genre": write("genres", "kind,itemId\njazz,x\njazz,unrated\n")}
    data = OwnEvents(path=write("log", LOG), relations=relations, split="random").load(Request("rating"))
    assert data.sizes == {"user": 3, "item": 5, "genre": 1} and data.edges("genre", "item").tolist() == [[0, 1], [0, 4]]
    assert ["item", "genre", "item"] in data.metapaths


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("user-genre-user", "do not join"),
        ("user-item-genre", "does not return"),
        ("item-city-item", "unknown relation"),
    ],
)
def test_bad_metapaths(path, message):
    with pytest.raises(InputError, match=message):
        OwnEvents(path="never read", relations={"item-genre": "nor this"}, metapaths=[path]).load(Request("rating"))


NODES = "id,label,Split,size,note\nb,cat,train,1.5,x\na,dog,TEST,2,y\nc,,train,3,z\nd,cat,,4,z\n"
EDGES = "source,target\na,b\na,b\nc,c\n"


def graph(write, nodes=NODES, edges=EDGES, **settings):
    return OwnGraph(edges=write("edges", edges), nodes=write("nodes", nodes), **settings).load(
        Request("classification")
    )


def test_own_graph(write):
    data = graph(write)
    assert (data.node_ids, data.classes, data.labels.tolist()) == (list("bacd"), ["cat", "dog"], [0, 1, -1, 0])
    assert (data.train.tolist(), data.test.tolist(), data.features.tolist()) == ([0], [1], [[0], [0.5], [1.5], [2.5]])
    assert data.edges.tolist() == [[1, 0], [0, 1], [2, 2]]
    assert graph(write, symmetric=False).edges.tolist() == [[1, 0], [2, 2]]


def test_a_seeded_split_is_stratified_and_a_lone_member_trains(write):
    data = graph(write, "node,label\nb,lone\n" + "".join(f"{n},{n % 2}\n" for n in range(40)), "src,dst\n1,2\n")
    assert data.features is None and 0 in data.train
    assert [np.bincount(data.labels[part])[:2].tolist() for part in (data.valid, data.test)] == [[4, 4], [4, 4]]


def test_feature_files(write, tmp_path):
    np.save(tmp_path / "f.npy", np.eye(4, dtype=np.float32))
    scipy.sparse.save_npz(tmp_path / "f.npz", scipy.sparse.csr_array(np.eye(4)))
    mapped, sparse = (
        graph(write, features=str(tmp_path / name), standardise=False).features for name in ("f.npy", "f.npz")
    )
    assert disk.is_mapped(mapped) and np.array_equal(mapped, sparse)
    wrong = {
        "4 rows": np.eye(3),
        "row 2, for the node 'c', holds NaN": np.diag([1, 1, np.nan, 1]),
        "must be an array": [{}] * 4,
    }
    for message, array in wrong.items():
        np.save(tmp_path / "g.npy", array)
        with pytest.raises(InputError, match=message):
            graph(write, features=str(tmp_path / "g.npy"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"edges": EDGES + "a,e\n"}, "line 5: the node 'e' is not in"),
        ({"nodes": NODES + "a,cat,,1,x\n"}, "line 6: the node 'a' is listed twice, first on line 3"),
        ({"nodes": "node,label\na,\nb,\nc,\n"}, "no labelled node"),
        ({"nodes": NODES + "e,cat,,big,x\n"}, "line 6: column 'size' 'big' is not a number"),
        ({"nodes": NODES + "e,cat,later,1,x\n"}, "line 6: the split must be"),
    ],
)
def test_bad_graphs(write, files, message):
    with pytest.raises(InputError, match=message):
        graph(write, **files)


def test_a_basket_is_held_out_whole_and_a_lone_one_trains(write):
    path = write("log", "user,item,time\na,z,1\na,x,2\na,y,2\nb,x,7\nb,y,7\n")
    data = OwnEvents(path=path, split="last").load(Request("ranking"))
    assert named(data, data.test) == {"ax", "ay"} and named(data, data.train) == {"az", "bx", "by"}


@pytest.mark.parametrize("unit", [None, 1, 10**3, 10**9])
@pytest.mark.parametrize("cut", ["2024-03-02", "20240302", "2 March 2024", "2024-03-02T01:00+01:00", "1709337600"])
def test_a_cut_is_a_moment_however_it_and_the_log_spell_it(write, unit, cut):
    times = [20240301 + day if unit is None else (1709251200 + 86400 * day) * unit for day in range(3)]
    path = write(
        "log", "user,item,time\n" + "".join(f"a,{item},{time}\n" for item, time in zip("xyz", times, strict=True))
    )
    data = OwnEvents(path=path, cut=cut).load(Request("ranking"))
    assert named(data, data.test) == {"ay", "az"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cut": "2030-01-01"}, "no row after it: the times run from 1 to 9"),
        ({"cut": "soon"}, "dataset.cut: 'soon' is not a time"),
        ({"cut": "5", "split": "last"}, "cannot go with dataset.split=last"),
        ({"cut": "5", "time": "none"}, "needs a column of times"),
    ],
)
def test_a_cut_that_cannot_be(write, settings, message):
    with pytest.raises(InputError, match=message):
        OwnEvents(path=write("log", LOG), **settings).load(Request("ranking"))


def test_the_latest_rating_wins_and_a_refit_takes_one_from_after_the_cut(write):
    path = write("log", "user,item,rating,time\na,x,4,9\na,x,2,3\na,x,1,1\nb,x,5,2\nb,y,3,8\n")
    for data, wanted in (
        (OwnEvents(path=path, split="random").load(Request("rating", whole=True)), [4, 5, 3]),
        (cut := OwnEvents(path=path, cut="5").load(Request("rating")), [2, 5]),
        (cut.whole(), [4, 5, 3]),
    ):
        assert data.values["train"].tolist() == wanted
    assert cut.test_rows == {"rows": 2, "repeats": 1, "filtered": 0, "unseen_users": 0, "unseen_items": 1}


def test_a_tail_split_follows_the_file(write):
    path = write("log", "user,item\na,z\nb,w\na,x\nb,y\nb,x\na,w\na,y\nb,z\n")
    data = OwnEvents(path=path, split="tail", train=0.75, valid=1 / 3).load(Request("ranking"))
    assert named(data, data.test) == {"ay", "bz"} and named(data, data.valid) == {"aw", "bx"}


def test_held_out_pairs_leave_a_relation_between_users_and_items(write):
    data = OwnEvents(path=write("log", LOG), cut="5", relations={"user-item": write("log", LOG)}).load(
        Request("rating")
    )
    assert named(data, data.edges("user", "item")) == named(data, data.train)
    assert len(data.relations["user-item"]) < len(data.whole().relations["user-item"]) == 6


def test_what_is_no_feature_or_no_class(write):
    nodes = "index,node,label,zip,train_mask\n" + "".join(f"{n},{n},{['NA', 'x', 'y'][n % 3]},7,1\n" for n in range(30))
    data = graph(write, nodes, "src,dst\n1,2\n", ignore=["ZIP"], unlabelled=["NA"])
    assert data.features is None and data.classes == ["x", "y"]


@pytest.mark.parametrize("spelling", ["%s", "%Y%m%d%H%M%S", "%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S"])
def test_times_that_rarely_repeat_are_read_as_they_come(spelling, tmp_path, monkeypatch):
    monkeypatch.setattr("gnn_ascend.data.tables.cells.SAMPLE", 20)
    monkeypatch.setattr("gnn_ascend.data.disk.BLOCK", 32)
    monkeypatch.setattr("gnn_ascend.data.tables.text.MAX_LINE", 1000)
    seconds = 1_700_000_000 + 9999 * np.random.default_rng(0).permutation(400) % (9999 * 350)
    cells = [str(x) if spelling == "%s" else time.strftime(spelling, time.gmtime(x)) for x in seconds]
    lines = [f"{n % 10},{n},{cell}\n" for n, cell in enumerate(cells)]
    (path := tmp_path / "log.csv").write_text("".join(["user,item,time\n", *lines]))
    data = OwnEvents(path=str(path), split="last").load(Request("ranking"))
    names = np.array(data.item_ids + data.later_item_ids, int)
    for rows in data.rows.values():
        assert rows["times"].tolist() == seconds[names[rows["pairs"][:, 1]]].tolist()
    assert sum(len(rows["times"]) for rows in data.rows.values()) == 400
    path.write_text("".join(["user,item,time\n", *lines[:300], "1,1,soon\n", *lines[300:]]))
    with pytest.raises(InputError, match="line 302: the time 'soon'"):
        OwnEvents(path=str(path), split="last").load(Request("ranking"))


def test_types_of_edge_that_differ_only_in_case_are_named(write, capsys):
    nodes = write("nodes.csv", "node,label\n" + "".join(f"{n},{n % 2}\n" for n in range(10)))
    edges = write("edges.csv", "src,dst,kind\n0,1,cites\n1,2,Cites\n2,3,likes\n")
    OwnGraph(edges=edges, nodes=nodes, edge_type="kind").load(Request("classification", uses=("types",)))
    assert "the types of edge 'Cites' and 'cites' are kept apart" in "".join(capsys.readouterr())


@pytest.mark.parametrize("on_disk", [False, True])
def test_the_whole_column_decides_how_each_batch_of_times_is_read(on_disk, tmp_path, monkeypatch, capsys):
    """The first batches could have the month first, and the last one holds only a date that stands for none."""
    monkeypatch.setattr("gnn_ascend.data.disk.BLOCK", 8)
    days = [1] * 8 + [2] * 8 + [13] * 8
    cells = [f"{day:02}/03/2024" for day in days] + ["0"]
    table = pa.table({"user": [n % 4 for n in range(25)], "item": range(25), "time": cells})
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet", row_group_size=8)
    request = Request("ranking", scratch=tmp_path if on_disk else None)
    data = OwnEvents(path=str(tmp_path / "log.parquet"), split="last").load(request)
    times = np.concatenate([rows["times"] for rows in data.rows.values()])
    assert sorted(times) == [1709251200 + 86400 * (day - 1) for day in days]
    assert "row 25: the time is empty in 1 rows" in "".join(capsys.readouterr())


@pytest.mark.parametrize("seed", range(3))
def test_rows_with_equal_times_keep_their_order(seed):
    random = np.random.default_rng(seed)
    rows = {"pairs": random.integers(9, size=(500, 2)), "times": random.integers(20, size=500) / 2}
    assert np.array_equal(sort_rows(rows)["pairs"], rows["pairs"][np.lexsort((rows["times"], rows["pairs"][:, 0]))])
