"""Use a finished run. It needs only its folder, on any device, and threads may share it."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.graphs.edges import ENDS
from gnn_ascend.data.graphs.other_graph import OtherGraph
from gnn_ascend.data.links import LinkShares
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError, require_choice
from trainer.inference.answers import as_frame, write
from trainer.inference.loading import load_predictor
from trainer.inference.nodes import GraphPredictor, LinkPredictor, NodePredictor
from trainer.inference.predictor import Chunks, parts
from trainer.inference.questions import Reader, Stock, is_sequence
from trainer.inference.ranking import Question, Recommender
from trainer.inference.rating import RatingPredictor
from trainer.inference.stored_vectors import StoredVectors
from trainer.parallel.world import World, choose_device
from trainer.reporting import report
from trainer.reporting.progress import messages, warn
from trainer.storage.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

PAIR = ("user", "item")
GRAPH_ROLES = ("node", "label", "split", *ENDS, "weight")
File = str | Path | None


def load_run(run: str | Path, device: str = "auto", backend: str = "auto") -> Trained:
    return Trained(RunFolder(run), device, backend)


def _count(k: int) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, got {k!r}")
    return int(k)


def _path(file: File) -> Path | None:
    return None if file is None else Path(file)


class Trained:
    """A table may be pandas', Polars' or Arrow's, a dict of columns, a list of rows, or the path of a file."""

    def __init__(self, folder: RunFolder, device: str, backend: str, ranks: World | None = None) -> None:
        """`ranks` share the lists that `predict` writes."""
        self.folder, self.config = folder, replace(folder.config(), device=device, backend=backend)
        world = World(choose_device(device, backend))
        with self._working():
            self.task = load_predictor(folder, self.config, world)
        self._reader, self._ranks = Reader(self.config.dataset), ranks
        self._stock = Stock(self.task.ids[self.task.alike])
        self._own = self.task  # on the graph that it was trained on

    @cached_property
    def model(self) -> Any:
        if not isinstance(self._own.model, StoredVectors):
            return self._own.model
        with self._working():
            return load_predictor(self.folder, self.config, self._own.evaluator.world, built=True).model

    @contextmanager
    def _working(self) -> Iterator[None]:
        with messages(), ops.use_backend(self.config.backend), torch.no_grad():
            yield

    def _recommender(self, wanted: str) -> Recommender:
        if not isinstance(self.task, Recommender):
            raise InputError(f"{wanted} needs a run on users and items, but {self.folder.path} is about nodes")
        return self.task

    def on_graph(
        self,
        nodes: Any = None,
        edges: Any = None,
        features: Any = None,
        *,
        labelled: bool = False,
        columns: Mapping[str, str | int] | None = None,
        form: TextFormat | None = None,
    ) -> Trained:
        """This run's model on another graph, or the run itself if none is given. `evaluate` needs it `labelled`."""
        if nodes is None and edges is None and features is None:
            return self
        if not isinstance(own := self._own, GraphPredictor):
            raise InputError(f"nodes, edges and features need a run on a graph, but {self.folder.path} recommends")
        settings, reader = self.config.dataset, self._reading(columns, form)
        ordered = any(isinstance(part, torch.nn.RNNBase) for part in own.model.modules())
        shares = LinkShares(valid_links=0, test_links=settings.get("test_links", LinkShares.test_links))
        with self._working():
            data = reader.in_its_format(
                lambda form: OtherGraph(own.data, settings, reader.given, form, ordered).read(
                    nodes, edges, features, labelled
                )
            )
            other = copy.copy(self)
            other.task = own.on(data, shares if labelled else None)
        return other

    def predict_nodes(self, nodes: Any = None, edges: Any = None, features: Any = None) -> pd.DataFrame:
        """`node,label,probability`, or `node,value`: for another graph, or for the run's own.

        `nodes` alone may also be a sequence of the run's own ids.
        """
        names = None
        if edges is None and features is None and is_sequence(nodes):
            nodes, names = None, self._reader.sequence(nodes, "nodes", "node")
        if not isinstance(self.task, NodePredictor):
            raise InputError(f"{self.folder.path} learned no labels of nodes; use score or similar")
        return as_frame(cast(NodePredictor, self.on_graph(nodes, edges, features).task).classify(names))

    def evaluate(
        self, ks: Sequence[int] | None = None, batch_size: int | None = None, **graph: Any
    ) -> dict[str, dict[str, float]]:
        """The "valid", "test" and "baseline" metrics, as the run computed them or at other cut-offs.

        `graph` is as in `on_graph`, here and in `predict`, `write_similar` and `export`.
        """
        evaluator, stored = self.on_graph(**graph, labelled=True).task.evaluator, self.config.eval
        if (origin := self.folder.origin()) and evaluator is self._own.evaluator:
            raise InputError(f"{self.folder.path} is a refit, with nothing held out; evaluate {origin.measured_by}")
        if not len(evaluator.data.test):
            raise InputError("that graph has nothing to test on: no labelled test node, or it is not `labelled`")
        settings = replace(stored, ks=stored.ks if ks is None else list(ks), batch_size=batch_size or stored.batch_size)
        with self._working():
            result = {split: evaluator.metrics(split, settings) for split in ("valid", "test")}
            result["baseline"] = evaluator.baseline(settings)
            report.log_metrics(result, evaluator.baseline_name)
        return result

    def recommend(
        self,
        users: Any = None,
        k: int = 20,
        *,
        history: Any = None,
        items: Any = None,
        exclude: Any = None,
        keep_seen: bool = False,
    ) -> pd.DataFrame:
        """`user,rank,item,score`: each user's best k allowed items. A list of merely popular items has NaN for scores.

        Args:
            users: ids. By default those in `history`, or else all.
            history: a table of user and item, for new users or to add to known ones.
            items: the only items that may be given.
            exclude: a table of user and item that may not be given.
            keep_seen: whether a user may get what they have in the data or in `history`.
        """
        return as_frame(self._lists(self._reader, users, k, history, items, exclude, keep_seen))

    def _lists(
        self, reader: Reader, users: Any, k: int, history: Any, items: Any, exclude: Any, keep_seen: bool
    ) -> Chunks:
        task = self._recommender("recommend")
        user_ids, item_ids = task.ids["user"].index, task.ids["item"].index
        question = Question(
            None if users is None else reader.sequence(users, "users", "user", user_ids),
            _count(k),
            None if history is None else reader.table(history, "history", PAIR, item_ids),
            None if items is None else self._stock.indices(reader, items),
            None if exclude is None else reader.table(exclude, "exclude", PAIR, item_ids),
            keep_seen,
            self._ranks,
        )
        return task.recommend(question)

    def score(self, pairs: Any) -> pd.DataFrame:
        """`user,item,score`, `user,item,rating` or `src,dst,score`, for a table of pairs, in its order."""
        if isinstance(self.task, LinkPredictor):
            return as_frame(self.task.score(self._reader.table(pairs, "pairs", ENDS, self.task.ids["node"].index)))
        task = self._recommender("score")
        return as_frame(task.score(self._reader.table(pairs, "pairs", PAIR, task.ids["item"].index)))

    def similar(self, ids: Any = None, k: int = 20) -> pd.DataFrame:
        """`id,rank,neighbor,score`: the k items, or nodes, that are most like each one."""
        return as_frame(self._similar(self._reader, ids, k))

    def _similar(self, reader: Reader, ids: Any, k: int) -> Chunks:
        kind = self.task.alike
        names = None if ids is None else reader.sequence(ids, "ids", kind, self.task.ids[kind].index)
        return self.task.similar(names, _count(k))

    def _reading(self, columns: Mapping[str, str | int] | None, form: TextFormat | None) -> Reader:
        roles = GRAPH_ROLES if isinstance(self.task, GraphPredictor) else PAIR
        if unknown := set(columns or ()) - set(roles):
            raise InputError(f"unknown key columns.{min(unknown)}; this run reads {', '.join(roles)}")
        return Reader(self.config.dataset, columns or {}, form or TextFormat())

    def predict(
        self,
        out: str | Path,
        input: File = None,
        k: int = 20,
        columns: Mapping[str, str | int] | None = None,
        form: TextFormat | None = None,
        *,
        history: File = None,
        items: File = None,
        exclude: File = None,
        keep_seen: bool = False,
        pairs: File = None,
        **graph: Any,
    ) -> int:
        """Write predictions for everyone, or for the file `input`, and return the number of rows.

        `columns` names the files' columns by role, and `form` says how to read them, where they cannot be seen.
        `pairs` is as in `score`, and the others are as in `recommend`.
        """
        if (other := self.on_graph(**graph, columns=columns, form=form)) is not self:
            shaping = {"history": history, "items": items, "exclude": exclude, "pairs": pairs}
            return other.predict(out, input, k, columns, form, keep_seen=keep_seen, **shaping)
        reader, k = self._reading(columns, form), _count(k)
        filters = {"history": history, "items": items, "exclude": exclude, "keep_seen": keep_seen or None}
        given = [name for name, value in filters.items() if value is not None]
        with self._working():
            if isinstance(self.task, NodePredictor) and not given and pairs is None:
                known = self.task.ids["node"].index
                chunks = self.task.classify(
                    None if input is None else reader.sequence(Path(input), "input", "node", known)
                )
            elif isinstance(self.task, LinkPredictor) and not given:
                if (input is None) == (pairs is None):
                    raise InputError(
                        "this run scores links, so input must list pairs; `python -m trainer.similar` suggests some"
                    )
                chunks = self.task.score(reader.table(input or pairs, "input", ENDS, self.task.ids["node"].index))
            else:
                task = self._recommender([*given, "pairs"][0])
                asked = {} if input is None else self._asked(reader, input)
                if pairs is not None and input is not None:
                    raise InputError("give input or pairs, not both")
                if pairs is not None:
                    asked = reader.table(pairs, "pairs", PAIR, task.ids["item"].index)
                if "item" in asked and given:
                    raise InputError(f"{given[0]} shapes lists, so it has no meaning for given pairs")
                if "item" in asked:
                    chunks = task.score(asked)
                else:
                    chunks = self._lists(reader, asked.get("user"), k, history, _path(items), exclude, keep_seen)
                    if isinstance(task, RatingPredictor):
                        chunks = ({"user": x["user"], "item": x["item"], "rating": x["score"]} for x in chunks)
            if self._ranks and not self._ranks.leads:
                deque(chunks, 0)  # it works out its share of the lists, and the first rank writes
                return 0
            return write(out, chunks, [*self._sources(), input, history, items, exclude, pairs])

    def _asked(self, reader: Reader, input: str | Path) -> dict[str, list[str]]:
        """The users of `input`, with their items where it holds pairs to rate or score."""
        if "user" not in reader.given and not reader.heads(input, "user") and reader.heads(input, "item"):
            raise InputError(
                f"{input} lists items, but input must list users. "
                "For items like these, use `python -m trainer.similar`; to choose among them, pass the file as items"
            )
        pairs = isinstance(self.task, RatingPredictor) or "item" in reader.given
        if not pairs and reader.heads(input, "item"):
            warn(f"{input} has items too, but its users get lists. To score its pairs, pass it as pairs")
        item = reader.column("item", required=False)
        if pairs and item.given is None and not reader.heads(input, "item"):
            item = replace(item, given=reader.holding(input, "user", self.task.ids["item"].index))
        wanted = [reader.column("user"), *[item] * pairs]
        return reader.file(input, wanted, self.task.ids["user"].index)

    def write_similar(
        self,
        out: str | Path,
        input: File = None,
        k: int = 20,
        columns: Mapping[str, str | int] | None = None,
        form: TextFormat | None = None,
        **graph: Any,
    ) -> int:
        """Write `similar` for all, or for the ids in the file `input`, and return the number of rows."""
        run = self.on_graph(**graph, columns=columns, form=form)
        with self._working():
            return write(out, run._similar(self._reading(columns, form), _path(input), k), [*run._sources(), input])

    def _sources(self) -> list[str]:
        return [*self._own.data.sources, *self.task.data.sources]

    def embeddings(self, with_bias: bool = False) -> dict[str, tuple[list[str], np.ndarray]]:
        """The ids, as text, and the vectors of "user" and "item", or of "node".

        `with_bias` gives items their bias as one more column, and users a 1. Inner products then rank as the model.
        """
        vectors = self.task.vectors()
        if left_out := self.task.left_out():
            warn(f"{left_out}, so they do not rank as it does")
        if with_bias:
            bias = self._recommender("with_bias").shelf().bias
            last = {"user": np.ones(len(vectors["user"]), np.float32), "item": bias}
            vectors = {kind: np.column_stack([x, last[kind]]) for kind, x in vectors.items()}
        return {kind: (list(self.task.ids[kind].names), x.copy()) for kind, x in vectors.items()}

    def export(self, out: str | Path, what: str = "vectors", with_bias: bool = False, **graph: Any) -> int:
        """Write "vectors" as `kind,id,bias,0,1,...`, or "splits" as `user,item,split` or `node,split`.

        An item's score for a user is the product of their vectors plus its bias. `with_bias` is as in `embeddings`,
        and leaves the column `bias` out.
        """
        require_choice("what", what, ("vectors", "splits"))
        if with_bias and what == "splits":
            raise InputError("with_bias is for what=vectors")
        run = self.on_graph(**graph, labelled=what == "splits")
        with self._working():
            return write(out, run.task.splits() if what == "splits" else run._vectors(with_bias), run._sources())

    def _vectors(self, with_bias: bool) -> Chunks:
        tables = {kind: (self.task.ids[kind].values, x) for kind, (_, x) in self.embeddings(with_bias).items()}
        one_type = len({ids.dtype for ids, _ in tables.values()}) == 1
        for kind, (typed, vectors) in tables.items():
            ids = typed if one_type else np.array(self.task.ids[kind].names, object)
            bias = self._recommender("bias").shelf().bias if kind == "item" else np.zeros(len(ids), np.float32)
            for part in parts(len(ids), vectors.shape[1] + 1):
                head = {"kind": np.full(len(ids[part]), kind, object), "id": ids[part]}
                head |= {} if with_bias else {"bias": bias[part]}
                yield head | {str(column): x for column, x in enumerate(vectors[part].T)}
