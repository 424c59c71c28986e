"""Files as tools write them. Each gives the clean file's result, or a message that names the cause."""

import bz2
import csv
import datetime
import io
import json
import logging
import lzma
import zipfile

import networkx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import scipy.sparse

from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.own_graph import OwnGraph
from gnn_ascend.data.source import Request
from gnn_ascend.data.tables import Column, TextFormat, read_table, text
from gnn_ascend.errors import InputError

PAIR = [Column("user"), Column("item")]
ROWS = [(f"u{n % 7}", f"i{n % 11}") for n in range(48)]
BODY = "".join(f"{user},{item}\n" for user, item in ROWS)
CLEAN = "user,item\n" + BODY


@pytest.fixture
def read(tmp_path):
    def read(content, columns=PAIR, name="t.csv", **form):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(tmp_path / name, columns, TextFormat(**form))
        cells = [np.array(x.names, object)[x.codes] if hasattr(x, "codes") else x for x in table.columns.values()]
        return list(zip(*cells, strict=True))

    return read


@pytest.mark.parametrize(
    "content",
    [
        "0,1\n" + BODY,
        "user,item\n----,----\n" + BODY,
        CLEAN + "Total,48\n",
        CLEAN + "Grand Total\n\n",
        " user | item \n------+------\n" + BODY.replace(",", " | ") + "(48 rows)\n",
        CLEAN + "NULL,i1\n\\N,i2\n",
        CLEAN + "# a note\n#another\n",
        CLEAN + "# a note, with a comma\n# user,item\n#" + "," * 9 + "\n",
        CLEAN.replace("u3,i3\n", "u3,i3" + "," * 16382 + "\n"),
        CLEAN.replace("\n", "," * 16382 + "\n", 1),
        CLEAN.replace("\n", ", ,,\n").replace(", ,,", "", 1),
        "session_id,user_id,item\n" + "".join(f"s{n},{u},{i}\n" for n, (u, i) in enumerate(ROWS)),
        '"user\nid",item\n' + BODY,
        "Customer Name,Product Code\n" + BODY,
        CLEAN.replace(",", "   ").replace("\n", " \n "),
    ],
    ids=lambda content: repr(content[:14] + content[-12:]),
)
def test_rows_that_are_no_data(read, content):
    assert read(content) == ROWS


def test_containers(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.csv", CLEAN), archive.writestr("__MACOSX/._t.csv", "x")
    lines = "".join(json.dumps({"item": item, "user": user}) + "\n" for user, item in ROWS)
    files = {"t.zip": None, "t.csv.bz2": bz2.compress(CLEAN.encode()), "t.xz": lzma.compress(CLEAN.encode())}
    files |= {"t.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True), "t.jsonl": lines}
    files["t.jsonl.bz2"] = bz2.compress(lines.encode())
    for name, content in files.items():
        assert read(content, name=name) == ROWS
    for name in ("a.zip", "a.bz2", "a.xz", "a.zst"):
        with pytest.raises(InputError, match=f"is not a {name[2:]} file"):
            read(CLEAN, name=name)
    assert read('{"user": "2024-01-01", "item": 7}\n', name="t.jsonl") == [("2024-01-01", "7")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_json_lines_are_read_in_the_encoding_that_is_set(read, encoding):
    content = '{"user": "Zoë", "item": "café"}\n'.encode(encoding)
    assert read(content, name="t.jsonl", encoding=encoding) == [("Zoë", "café")]
    if encoding != "utf-8-sig":
        with pytest.raises(InputError, match="name its encoding in dataset.encoding"):
            read(content, name="t.jsonl")


def test_a_folder_as_spark_writes_it(read, tmp_path):
    for user, item in (("007", "b"), ("008", "a")):
        (tmp_path / f"t/user={user}").mkdir(parents=True)
        pyarrow.parquet.write_table(pa.table({"item": [item]}), tmp_path / f"t/user={user}/part-0.snappy.parquet")
    (tmp_path / "t/_SUCCESS").touch()
    assert read(None, name="t") == [("007", "b"), ("008", "a")]


@pytest.mark.parametrize("seed", range(6))
def test_blocks_give_the_rows_and_lines_of_python_s_parser(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(text, "MAX_LINE", 90), monkeypatch.setattr(text, "SAMPLE", 3)
    random, file, lines = np.random.default_rng(seed), io.StringIO(), []
    rows = [(f"u{n}", "x" + "".join(random.choice(list('ab"\n;é'), 5)) + "y") for n in range(300)]
    writer = csv.writer(file, lineterminator=["\n", "\r\n"][seed % 2])
    writer.writerow(["user", "item"])
    for row in rows:
        file.write("\n" * (random.random() < 0.1))
        lines.append(file.getvalue().count("\n") + 1)
        writer.writerow([*row, *[""] * (random.random() < 0.1)])
    (tmp_path / "t").write_bytes(file.getvalue().encode())
    table = read_table(tmp_path / "t", PAIR, TextFormat(separator=","))
    assert [tuple(x.name_of(row) for x in table.columns.values()) for row in range(300)] == rows
    assert table.lines.tolist() == lines


@pytest.mark.parametrize(
    "cells",
    [
        "24/03/15 23/12/28 24/01/02",
        "15032024 28122023 2012024",
        "03152024 12282023 01022024",
        "15_03_2024 28_12_2023 02_01_2024",
        "1710460800 1703721600000 1704153600000000",
        "1700000000000000003 1700000000000000001 1700000000000000002",
        "1700000000.000000003 1700000000.000000001 1700000000.000000002",
        "2024-01-01T00:00:00.000000003 2024-01-01T00:00:00.000000001 2024-01-01T00:00:00.000000002",
        "20240315 20231228 20240102",
    ],
)
def test_times_are_in_order(read, cells):
    content = "user,time\n" + "".join(f"a,{cell.replace('_', ' ')}\n" for cell in cells.split())
    last, first, middle = (row[1] for row in read(content, [Column("user"), Column("time", "time")]))
    assert first < middle < last


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("user,item\n1.23457E+18,a\n", "line 2: the user '1.23457E.18' was rounded.*as text"),
        ("0,1\n196,242\n186,302\n", "pandas.*dataset.header"),
        ('user\titem\na\t"x\nb\ty\nc\tz"\n', "line 2: a quote would swallow.*dataset.quoted=false"),
        ("user,item,time\na,b,1.70E+12\n", "line 2.*rounded"),
        ("user,item,time\na,b,21/03/24\na,c,24/03/21\n", "year first.*dataset.year_first"),
    ],
)
def test_what_is_lost_or_ambiguous_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, [*PAIR, *[Column("time", "time")] * ("time" in content)])


def test_ids_that_a_tool_retyped(read, tmp_path):
    assert read("user,item\n1001.0,1.0\n1001,1.10\n1e+05,1\n") == [("1001", "1.0"), ("1001", "1.10"), ("100000", "1")]
    pd.DataFrame({"user": [1.234567e18], "item": 1}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="too large for a float"):
        read(None, name="t.parquet")


@pytest.mark.parametrize("word", ["nan", "NA", "None", "null"])
def test_a_word_for_no_value_is_skipped_among_numbers_and_must_be_explained_among_names(read, caplog, word):
    with caplog.at_level(logging.WARNING):
        assert read(f"user,item\n{word},a\n7,b\n{word},c\n") == [("7", "b")]
    assert f"'{word}' in 2 rows, which are skipped" in caplog.text
    content = f"user,item\nann,a\n{word},b\n"
    with pytest.raises(InputError, match=f"line 3: the user is '{word}'.*dataset.missing"):
        read(content)
    assert len(read(content, missing=[])) == 2 and read(content, missing=[word]) == [("ann", "a")]


@pytest.mark.parametrize("header", ["user,item\n", ""])
def test_an_id_may_start_as_a_comment_does(read, header):
    marked = [("# 1", "i3"), ("% off", "i4")]
    lines = "".join(f"{user},{item}\n" for user, item in marked)
    assert read("# exported today\n" + header + lines + BODY + lines) == marked + ROWS + marked


def test_a_very_wide_row_does_not_widen_its_block(read):
    pool, rows = pa.default_memory_pool(), "user,item\n" + "u1,i1\n" * 5000
    before = max(pool.max_memory(), pool.bytes_allocated())
    assert len(read(rows + "u2,i2" + "," * 16382 + "\n")) == 5001
    with pytest.raises(InputError, match="line 5002: expected 2 cells, found 16384"):
        read(rows + "u2,i2" + "," * 16382 + "note\n")
    assert pool.max_memory() < before + 50e6


def parts(folder, **tables):
    for name, columns in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pa.table(columns), folder / name)


def test_parts_of_other_types_and_names_and_behind_links_are_all_read(read, tmp_path):
    day = datetime.datetime(2024, 1, 1)
    tables = {
        "t/000000_0": {"user": [7], "rating": [4], "time": [day.date()]},
        "t/x.parquet.gzip": {"user": ["007"], "rating": [4.5], "time": [day.replace(hour=5)]},
        "away/y.parquet": {"time": [day.replace(hour=6, tzinfo=datetime.timezone.utc)], "user": [8.0], "rating": [1]},
    }
    parts(tmp_path, **tables)
    (tmp_path / "t/z=1").symlink_to(tmp_path / "away"), (tmp_path / "t/README.md").write_text("notes")
    columns, start = [Column("user"), Column("rating", "number"), Column("time", "time")], 1704067200
    assert read(None, columns, "t") == [("7", 4, start), ("007", 4.5, start + 5 * 3600), ("8", 1, start + 6 * 3600)]
    assert len(read(None, columns, "t/x.parquet.gzip")) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: (x / "_delta_log").mkdir(), "Delta Lake"),
        (lambda x: ((x / "metadata").mkdir(), (x / "metadata/v1.metadata.json").touch()), "Iceberg"),
        (lambda x: (x / "more.csv").write_text(CLEAN), "more.csv"),
        (lambda x: (x / "b.parquet").symlink_to("gone"), "b.parquet is a link"),
        (lambda x: (x / "again").symlink_to(x), "count twice"),
    ],
)
def test_a_folder_that_is_no_heap_of_parts_is_refused(read, tmp_path, change, message):
    parts(tmp_path, **{"t/a.parquet": {"user": [1], "item": [2]}})
    change(tmp_path / "t")
    with pytest.raises(InputError, match=message):
        read(None, name="t")


def test_matrix_market(read, tmp_path):
    scipy.io.mmwrite(tmp_path / "t.mtx", scipy.sparse.coo_array(([5.0, 1.5], ([0, 2], [3, 1]))))
    assert read(None, [*PAIR, Column("rating", "number")], "t.mtx") == [("1", "4", 5), ("3", "2", 1.5)]
    half = "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n3 1\n"
    assert sorted(read(half, name="half.mtx")) == [("1", "3"), ("3", "1")]
    for name, content, message in (("t.txt", half, "suffix .mtx"), ("t.mtx", half[:-4], "not a Matrix Market")):
        with pytest.raises(InputError, match=message):
            read(content, name=name)


def test_recbole_s_lists_and_konect_s_two_sides(read, tmp_path):
    genres = read(
        "item_id:token\tclass:token_seq\n0\tDrama\n1\tComedy Drama\n", [Column("item"), Column("class", "text")]
    )
    assert genres == [("0", "Drama"), ("1", "Comedy|Drama")]
    assert read("% bip positive\n% 2 2 2\n1 2 5\n2 1 3\n", name="out.x") == [("1", "2"), ("2", "1")]
    data = OwnGraph(edges=str(tmp_path / "out.x"), symmetric=False).load(Request("classification", links=True))
    assert (data.node_ids, data.edges.tolist()) == (["left:1", "left:2", "right:1", "right:2"], [[1, 2], [0, 3]])


@pytest.mark.parametrize(("task", "separator"), [("ranking", "::"), ("rating", "\t")])
def test_movielens(tmp_path, task, separator):
    rows = "1 1193 5 978300760\n1 661 3 978302109\n2 661 4 978298413\n2 914 3 978297413\n"
    (tmp_path / "ratings.dat").write_text(rows.replace(" ", separator))
    data = OwnEvents(path=str(tmp_path / "ratings.dat"), split="last").load(Request(task))
    assert [(data.item_ids + data.later_item_ids)[item] for item in data.test[:, 1]] == ["661", "661"]


@pytest.mark.parametrize("writer", ["bare", "attributes", "weighted", "snap"])
def test_edge_lists(tmp_path, writer):
    g, path = networkx.path_graph(range(3, 9)), tmp_path / "edges.txt"
    if writer != "bare":
        networkx.set_edge_attributes(g, {edge: edge[0] / 2 for edge in g.edges}, "weight")
    (networkx.write_weighted_edgelist if writer == "weighted" else networkx.write_edgelist)(g, path)
    if writer == "snap":
        path.write_text("# Nodes: 6 Edges: 5\n# FromNodeId\tToNodeId\n" + "".join(f"{u}\t{v}\n" for u, v in g.edges))
    weighed = writer in ("attributes", "weighted")
    for weight in [None, 2][: 1 + weighed]:
        data = OwnGraph(edges=str(path), symmetric=False, weight=weight).load(Request("classification", links=True))
        assert data.edges.tolist() == [[k, k + 1] for k in range(5)] and data.node_ids == list("345678")
    assert not weighed or data.weights.tolist() == pytest.approx([0.6, 0.8, 1, 1.2, 1.4])


def test_a_partition_may_be_null_and_parts_come_in_numeric_order(read, tmp_path):
    parts(tmp_path, **{f"t/city=a/part-{n}.parquet": {"user": [n], "item": [0]} for n in (10, 9, 100)})
    parts(tmp_path, **{"t/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet": {"user": [1], "item": [0]}})
    rows = read(None, [Column("user"), Column("city", "text")], "t")
    assert rows == [("1", ""), ("9", "a"), ("10", "a"), ("100", "a")]


def test_headings_that_name_the_ends_of_an_edge_win_over_their_order(tmp_path):
    (tmp_path / "edges.csv").write_text("target_node,source_node\n1,2\n")
    data = OwnGraph(edges=str(tmp_path / "edges.csv"), symmetric=False).load(Request("classification", links=True))
    assert [data.node_ids[end] for end in data.edges[0]] == ["2", "1"]
