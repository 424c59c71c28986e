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
