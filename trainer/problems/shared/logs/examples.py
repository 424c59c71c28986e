"""Show a few users' recent items beside their recommendations, so that a person can judge a run at a glance."""

from __future__ import annotations

import itertools

import numpy as np

from gnn_ascend.data.pairs import NO_KEYS
from trainer.problems.shared.logs.evaluator import ListEvaluator
from trainer.problems.shared.logs.item_display import item_labels
from trainer.problems.shared.logs.training_log import NO_EVENTS

NUM_USERS = 5
NUM_ITEMS = 5  # recent ones, and recommended ones, for each user


def example_rows(evaluator: ListEvaluator) -> list[list[str]]:
    """Return a table, header first, of five users' latest items and best recommendations. All ranks must call it.

    The users are spread evenly over those of this rank. Items are shown by title if the item table has titles.
    """
    data = evaluator.data
    list_maker = evaluator.list_maker
    scorer = evaluator.scorer()
    trained_users = list_maker.train_items.first_user + np.flatnonzero(list_maker.train_items.counts())
    users = trained_users[np.linspace(0, len(trained_users) - 1, min(NUM_USERS, len(trained_users))).astype(np.int64)]
    excluded = NO_KEYS if data.repeats else list_maker.train_items.keys(users)
    _, recommended = list_maker.best(scorer, users, NUM_ITEMS, excluded, scorer.serving_batch_size)
    events = list_maker.log.events_of(users, NO_EVENTS)
    labels = item_labels(evaluator.catalogue, data.item_ids)

    rows = [["user", "latest items" if data.has_column("times") else "items", "recommended"]]
    for position, user in enumerate(users):
        latest = events.items[events.places == position][::-1][:NUM_ITEMS]
        columns = ([labels[item] for item in items if item >= 0] for items in (latest, recommended[position]))
        rows += map(list, itertools.zip_longest([data.user_ids[user]], *columns, fillvalue=""))
    return rows
