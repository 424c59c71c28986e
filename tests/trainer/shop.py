"""A small table of ratings with integer ids, whose users mostly keep to one of three kinds of item."""

import numpy as np
import pandas as pd

import trainer


def ratings(users=45, items=60):
    random = np.random.default_rng(0)
    user, item = np.nonzero(
        random.random((users, items)) < np.where(np.arange(users)[:, None] % 3 == np.arange(items) % 3, 0.6, 0.03)
    )
    return pd.DataFrame(
        {
            "user": user + 100,
            "item": item + 1000,
            "rating": 1.0 + (user + item) % 5,
            "time": random.permutation(len(user)),
        }
    )


def train_on(table, folder, *overrides, **tables):
    settings = "dataset=ratings", "device=cpu", "train.epochs=3", "model.dim=8", f"run_dir={folder}", *overrides
    return trainer.train(trainer.configure(*settings), tables={"path": table, **tables})


def orders(seed, count=900):
    """With baskets, repeats, and users and items that keep arriving."""
    random = np.random.default_rng(seed)
    time = random.integers(100, size=count)
    user, item = random.integers(15 + time // 3), random.integers(12 + time // 5)
    return pd.DataFrame(
        {"user": user, "item": 3 * item + user % 3, "rating": random.integers(1, 6, count), "time": time}
    )


def catalogue():
    """400 items. A title tells the item's topic, which is its id modulo 20. The other columns are noise."""
    random = np.random.default_rng(0)
    items = np.arange(400)
    return pd.DataFrame(
        {
            "item": items,
            "title": [f"the topic{item % 20} thing{random.integers(30)} number{item}" for item in items],
            "brand": random.choice(["Acme", "Bolt", "Corp", "Dyn", "Eon", "Fab", None], 400),
            "tags": ["|".join(random.choice(list("abcdefghijkl"), 2, replace=False)) for _ in items],
            "price": random.random(400).round(5) * 100,
        }
    )


def purchases():
    """Each user buys four items of one topic of `catalogue`, too few to learn the topics. 380 and up are unsold."""
    random = np.random.default_rng(0)
    user = np.arange(240).repeat(4)
    item = user % 20 + 20 * np.concatenate([random.choice(19, 4, replace=False) for _ in range(240)])
    return pd.DataFrame({"user": user, "item": item, "time": np.tile(np.arange(4), 240)})


def sessions():
    """300 overlapping visits of five clicks. Mostly the item n is followed by n + 1, and sometimes by itself."""
    random = np.random.default_rng(0)
    session = np.arange(300).repeat(5)
    steps = (random.random((300, 5)) < 0.85).cumsum(1).ravel()
    item = (random.integers(60, size=300)[session] + steps) % 60
    time = 1709251200 + 50 * session + 30 * np.tile(np.arange(5), 300)
    return pd.DataFrame({"session_id": session, "item_id": item, "timestamp": time})
