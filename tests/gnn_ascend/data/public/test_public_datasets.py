import functools
import hashlib
import http.server
import pickle
import shutil
import threading

import pytest

from gnn_ascend.data.public import PublicInteractions, PublicNodes
from gnn_ascend.data.public.catalogue import CATALOGUE, HASHES
from gnn_ascend.data.source import Request, sha256
from gnn_ascend.errors import InputError
from tests.support import need_data

FILES = {"train.txt": "0 1 2\r\n1 \r\n2 2\r\n", "test.txt": "0 3\r\n2 \r\n5 1\r\n"}


@pytest.mark.parametrize(
    ("name", "task", "facts"),
    [
        ("gowalla", "ranking", "29,858 users, 40,981 items; 810,128 training, 0 validation and 217,242 test"),
        ("lastfm", "ranking", "42,135 training, 0 validation and 10,533 test"),
        ("yelp_hin", "rating", "16,239 users, 14,284 items; 158,718 training, 0 validation and 39,679 test"),
        ("amazon_hin", "rating", "6,170 users, 2,753 items"),
        (
            "cora",
            "classification",
            "2,708 nodes, 10,556 edges, 1,433 features, 7 classes; 140 training, 500 validation and 1,000",
        ),
        (
            "citeseer",
            "classification",
            "3,327 nodes, 9,228 edges, 3,703 features, 6 classes; 120 training, 500 validation and 1,000",
        ),
    ],
)
@pytest.mark.slow
def test_real_data_has_its_published_size_and_hashes(name, task, facts, caplog):
    folder = need_data(name)
    source = PublicNodes(name) if task == "classification" else PublicInteractions(name=name)
    assert facts in source.load(Request(task, root=folder.parent)).describe() and "published" not in caplog.text
    assert all(sha256(folder / file) == HASHES[f"{name}/{file}"] for file in CATALOGUE[name].files)


@pytest.fixture
def mirror(tmp_path):
    """A server on loopback with a small stand-in for yelp2018."""
    folder = tmp_path / "served" / CATALOGUE["yelp2018"].location
    folder.mkdir(parents=True)
    for name, text in FILES.items():
        (folder / name).write_bytes(text.encode())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield Request("ranking", root=tmp_path / "root", url=f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()


def test_download_with_ordinary_quirks(mirror, monkeypatch):
    monkeypatch.setitem(HASHES, "yelp2018/train.txt", hashlib.sha256(FILES["train.txt"].encode()).hexdigest())
    data = PublicInteractions(name="yelp2018").load(mirror)
    assert (data.user_ids, data.item_ids, data.test.tolist()) == (["0", "2", "5"], ["1", "2", "3"], [[0, 2], [2, 0]])


def test_a_download_with_the_wrong_hash_is_not_kept(mirror, monkeypatch):
    monkeypatch.setitem(HASHES, "yelp2018/train.txt", "0" * 64)
    with pytest.raises(InputError, match="known hash"):
        PublicInteractions(name="yelp2018").load(mirror)
    assert not list((mirror.root / "yelp2018").iterdir())


def test_a_failed_download_names_files_urls_and_folder(mirror):
    with pytest.raises(InputError) as caught:
        PublicInteractions(name="gowalla").load(mirror)
    wanted = [f"{mirror.url}{CATALOGUE['gowalla'].location}/{name}" for name in FILES] + [
        str(mirror.root / "gowalla"),
        "404",
    ]
    assert all(text in str(caught.value) for text in wanted)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda lines: lines[:1000], "data1.txt is truncated.*line 1000"),
        (lambda lines: [*lines[:5], "1\tx7\t2\n", *lines[5:]], "data1.txt, line 6: .*'x7'"),
        (lambda lines: [], "data1.txt is empty"),
    ],
)
def test_damaged_files_are_named_with_their_line(tmp_path, damage, message):
    shutil.copytree(need_data("lastfm"), tmp_path / "lastfm", copy_function=shutil.copyfile)
    path = tmp_path / "lastfm/data1.txt"
    path.write_text("".join(damage(path.read_text().splitlines(True))))
    with pytest.raises(InputError, match=message):
        PublicInteractions(name="lastfm").load(Request("ranking", root=tmp_path))


def test_a_pickle_may_ask_only_for_the_allowed_classes(tmp_path):
    (tmp_path / "pubmed").mkdir()
    for name in CATALOGUE["pubmed"].files:
        (tmp_path / "pubmed" / name).write_bytes(pickle.dumps(print, 2))
    with pytest.raises(InputError, match="ind.pubmed.y.*asks for __builtin__.print"):
        PublicNodes("pubmed").load(Request("classification", root=tmp_path))
