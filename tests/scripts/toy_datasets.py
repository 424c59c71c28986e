"""Tiny datasets with the file names and formats of the real ones that scripts/ reads from GNN_ASCEND_DATA.

Each has planted groups, so a model that works beats chance.
"""

import pickle

import numpy as np
import pandas as pd
import scipy.sparse

from tests.trainer.molecules import molecules

USERS = 60
ITEMS = 240  # enough for a tenth of them to fill a top 20
NODES = 120
GROUPS = 4


def _clicks(random, per_user=14):
    """Return (users, per_user) distinct items, all in the user's own group."""
    groups = np.arange(USERS)[:, None] % GROUPS
    return random.random((USERS, ITEMS // GROUPS)).argsort(1)[:, :per_user] * GROUPS + groups


def _events(random, per_user=14):
    items = _clicks(random, per_user)
    users, positions = np.indices(items.shape)
    return pd.DataFrame({"user": users.ravel(), "item": items.ravel(), "time": positions.ravel()})


def _graph(random, classes):
    """Return labels, edges within each class, and features that hint at the class."""
    labels = np.arange(NODES) % classes
    src = np.arange(NODES).repeat(3)
    dst = (src + classes * random.integers(1, 9, len(src))) % NODES
    features = random.random((NODES, 16), np.float32)
    features[np.arange(NODES), labels] += 2
    return labels, pd.DataFrame({"src": src, "dst": dst}), features


def _folder(root, name):
    (root / name).mkdir(parents=True)
    return root / name


def _write_pairs(path, *columns):
    np.savetxt(path, np.column_stack(columns), "%d", "\t")


def _write_recommendation_sets(root, random):
    items = _clicks(random)
    gowalla = _folder(root, "gowalla")
    np.savetxt(gowalla / "train.txt", np.column_stack([np.arange(USERS), items[:, :11]]), "%d")
    np.savetxt(gowalla / "test.txt", np.column_stack([np.arange(USERS), items[:, 11:]]), "%d")

    events = _events(random)
    lastfm = _folder(root, "lastfm")
    for name, rows in (("data1.txt", events[events["time"] < 11]), ("test1.txt", events[events["time"] >= 11])):
        _write_pairs(lastfm / name, rows["user"], rows["item"])

    yelp = _folder(root, "yelp_hin")
    # Every business keeps a training rating. With dead ends, two sets of so few walks would differ by chance.
    ratings = _events(random, per_user=48)
    businesses = np.unique(ratings["item"])
    _write_pairs(yelp / "user_business.dat", ratings["user"], ratings["item"], 1 + ratings["item"] % 5)
    _write_pairs(yelp / "business_city.dat", businesses, businesses % 3)
    categories = np.concatenate([businesses % GROUPS, GROUPS + businesses % 2])
    _write_pairs(yelp / "business_category.dat", np.tile(businesses, 2), categories)

    for name in ("beauty", "tafeng", "office"):
        events.to_csv(_folder(root, f"own/{name}") / "log.csv.gz", index=False)
    sessions = events.set_axis(["session_id", "item_id", "time"], axis=1).eval("time = time + 5 * session_id")
    _folder(root, "own/yoochoose")
    for name, part in sessions.groupby(np.where(sessions["session_id"] < 50, "train", "test")):
        part.to_csv(root / f"own/yoochoose/{name}.csv.gz", index=False)
    # Users buy some items again, and the last few days fall after the script's cut.
    retail = pd.concat([events, events[events["time"] < 3].assign(time=lambda rows: rows["time"] + 12)])
    retail["time"] = pd.Timestamp("2011-08-29") + pd.to_timedelta(retail["time"], "D")
    retail.to_parquet(_folder(root, "own/retail") / "log.parquet", index=False)
    titles = [f"group{item % GROUPS} thing{item % 7} {item}" for item in range(ITEMS)]
    for name in ("office", "retail"):
        catalogue = pd.DataFrame({"item": range(ITEMS), "title": titles, "brand": "acme"})
        catalogue.to_csv(root / f"own/{name}/items.csv.gz", index=False)


def _write_planetoid(root, name, random):
    labels, edges, features = _graph(random, GROUPS)
    one_hot = np.eye(GROUPS)[labels]
    first_test = NODES - 30
    parts = {
        "y": one_hot[:40],
        "allx": features[:first_test],
        "ally": one_hot[:first_test],
        "tx": features[first_test:],
        "ty": one_hot[first_test:],
        "graph": edges.groupby("src")["dst"].agg(list).to_dict(),
    }
    folder = _folder(root, name)
    for part, content in parts.items():
        # The reader allows only the module names that the published files have.
        (folder / f"ind.{name}.{part}").write_bytes(pickle.dumps(content, 3).replace(b"numpy._core", b"numpy.core"))
    _write_pairs(folder / f"ind.{name}.test.index", np.arange(first_test, NODES))


def _write_graph(root, name, random, classes, suffix, label="label", features_file=None):
    labels, edges, features = _graph(random, classes)
    folder = _folder(root, f"own/{name}")
    nodes = pd.DataFrame({"node": np.arange(NODES), label: labels})
    if label == "log_traffic":
        nodes[label] += random.normal(0, 0.1, NODES)
    if features_file == "features.npz":
        scipy.sparse.save_npz(folder / features_file, scipy.sparse.csr_matrix(features))
    elif features_file:
        np.save(folder / features_file, features)
    else:
        nodes = nodes.join(pd.DataFrame(features[:, :4]).add_prefix("f"))
    nodes.to_csv(folder / f"nodes{suffix}", index=False)
    edges.to_csv(folder / f"edges{suffix}", index=False)


def _write_dblp(root, random):
    labels, edges, features = _graph(random, GROUPS)
    folder = _folder(root, "own/dblp")
    pd.DataFrame({"author": np.arange(NODES), "label": labels}).to_csv(folder / "author.csv.gz", index=False)
    scipy.sparse.save_npz(folder / "author_features.npz", scipy.sparse.csr_matrix(features))
    papers = edges["src"]
    others = {"author": edges["dst"], "conference": papers % GROUPS, "term": random.integers(20, size=len(papers))}
    for node_type, ids in others.items():
        pairs = pd.DataFrame({"paper": papers, node_type: ids}).drop_duplicates()
        pairs.to_csv(folder / f"paper_{node_type}.csv.gz", index=False)


def _write_aminer(root, random):
    labels, edges, _ = _graph(random, GROUPS)
    folder = _folder(root, "own/aminer")
    pd.DataFrame({"paper": np.arange(NODES), "label": labels}).to_csv(folder / "paper.csv.gz", index=False)
    for node_type in ("author", "reference"):
        edges.set_axis(["paper", node_type], axis=1).to_csv(folder / f"paper_{node_type}.csv.gz", index=False)


def _write_molecules(root):
    tables = molecules()
    numbers = tables["graphs"].assign(label=np.linspace(-1, 1, len(tables["graphs"])))
    for name, changes in {"esol": {"graphs": numbers}, "nci1": {"edges": tables["edges"][["src", "dst"]]}}.items():
        folder = _folder(root, f"own/{name}")
        for key, table in (tables | changes).items():
            table.to_csv(folder / f"{key}.csv.gz", index=False)


def write_all(root):
    """Fill the folder `root` as GNN_ASCEND_DATA."""
    random = np.random.default_rng(0)
    _write_recommendation_sets(root, random)
    _write_planetoid(root, "cora", random)
    _write_planetoid(root, "citeseer", random)
    _write_graph(root, "computers", random, GROUPS, ".csv", features_file="features.npz")
    _write_graph(root, "twitch/ENGB", random, 2, ".csv", label="mature")
    _write_graph(root, "twitch/PTBR", random, 2, ".csv", label="mature")
    _write_graph(root, "wikipedia", random, GROUPS, ".csv", label="log_traffic")
    _write_graph(root, "reddit", random, 2, ".csv.gz", features_file="features.npy")
    _write_graph(root, "minesweeper", random, 2, ".csv.gz")
    _write_graph(root, "squirrel", random, GROUPS, ".csv.gz", features_file="features.npz")
    _write_dblp(root, random)
    _write_aminer(root, random)
    _write_molecules(root)
