"""Files as tools write them. Each gives the clean file's result, or a message that names the cause."""

import bz2
import csv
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
        CLEAN + "NULL,i1\n\\N,i2\nu1,nan\n",
        CLEAN + "# a note\n#another\n",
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


def test_marks_for_no_value_are_counted(read, caplog):
    content = "user,item\nNA,a\nNA,b\nNULL,c\n"
    with caplog.at_level(logging.WARNING):
        assert read(content) == [("NA", "a"), ("NA", "b")]
    assert (
        "'NA' in 2 rows, and is taken as an id" in caplog.text and "'NULL' in 1 rows, which are skipped" in caplog.text
    )
    assert len(read(content, missing=[])) == 3 and read(content, missing=["NA"]) == [("NULL", "c")]


@pytest.mark.parametrize(("task", "separator"), [("ranking", "::"), ("rating", "\t")])
def test_movielens(tmp_path, task, separator):
    rows = "1 1193 5 978300760\n1 661 3 978302109\n2 661 4 978298413\n2 914 3 978297413\n"
    (tmp_path / "ratings.dat").write_text(rows.replace(" ", separator))
    data = OwnEvents(path=str(tmp_path / "ratings.dat"), split="last").load(Request(task))
    assert [data.item_ids[item] for item in data.test[:, 1]] == ["661", "661"]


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
