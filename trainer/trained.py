"""Use a finished run. It needs only its folder, on any device, and threads may share it."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log
from ops_ascend import devices
from ops_ascend.runtime import forks
from trainer.parallel.world import World, choose_device
from trainer.preflight.readiness import announce, check_kernels
from trainer.problems.predictor import Chunks, File, Predictor, parts
from trainer.problems.registry import problem_of
from trainer.reporting import report
from trainer.run_folder import RunFolder
from trainer.serving.inputs import ListOptions, Reader, is_sequence
from trainer.serving.outputs import as_frame, write

if TYPE_CHECKING:
    import pandas as pd


def load_run(run: str | Path, device: str = "auto", backend: str = "auto") -> Trained:
    return Trained(RunFolder(run), device, backend)


def _path(file: File) -> Path | None:
    return None if file is None else Path(file)


class Trained:
    """A table may be pandas', Polars' or Arrow's, a dict of columns, a list of rows, or the path of a file."""

    def __init__(self, folder: RunFolder, device: str, backend: str, ranks: World | None = None) -> None:
        """`ranks` share the lists that `predict` writes."""
        self.folder, self.config = folder, replace(folder.config(), device=device, backend=backend)
        self._world = World(choose_device(device, backend))
        self._ranks = ranks
        forks.run_children_serially()
        if not folder.weights.exists():
            raise InputError(f"{folder.path} has no {folder.weights.name} yet; finish it with resume={folder.path}")
        self.config = replace(self.config, model=folder.model_config().model)
        self._own = self.predictor = self._load(needs_model=False)  # `on_graph` changes only the second
        self._own.rotation = folder.stored_rotation()
        self._reader = Reader(self.config.dataset, self._own.schema())

    def _load(self, needs_model: bool) -> Predictor:
        config, world = self.config, self._world
        with ops.use_backend(config.backend), torch.no_grad(), devices.private_random(world.device):
            announce(config.device, config.backend, world)
            problem = problem_of(config)
            check_kernels(problem.spec, world, stored=True)
            return problem.predictor(self.folder, world, needs_model)

    @cached_property
    def model(self) -> Any:
        return (self._own if self._own.has_model else self._load(needs_model=True)).model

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
        other = copy.copy(self)
        with self._own.computing():
            other.predictor = self._own.on_graph(self._reading(columns, form), nodes, edges, features, labelled)
        return other

    def predict_nodes(self, nodes: Any = None, edges: Any = None, features: Any = None) -> pd.DataFrame:
        """`node,label,probability`, or `node,value`: for another graph, or for the run's own.

        `nodes` alone may also be a sequence of the run's own ids.
        """
        names = None
        if edges is None and features is None and is_sequence(nodes):
            nodes, names = None, self._reader.sequence(nodes, "nodes", "node")
        return as_frame(self.on_graph(nodes, edges, features).predictor.classify(names))

    def evaluate(
        self, ks: Sequence[int] | None = None, batch_size: int | None = None, **graph: Any
    ) -> dict[str, dict[str, float]]:
        """The "valid", "test" and "baseline" metrics, as the run computed them or at other cut-offs.

        Where the model has trained on the validation rows too, "valid" has what the run recorded before that.
        `graph` is as in `on_graph`, here and in `predict`, `write_similar` and `export`.
        """
        evaluator, stored = self.on_graph(**graph, labelled=True).predictor.evaluator, self.config.eval
        if (origin := self.folder.origin()) and evaluator is self._own.evaluator:
            raise InputError(f"{self.folder.path} is a refit, with nothing held out; evaluate {origin.measured_by}")
        if not len(evaluator.data.test):
            raise InputError("that graph has nothing to test on: no labelled test node, or it is not `labelled`")
        settings = replace(stored, ks=stored.ks if ks is None else list(ks), batch_size=batch_size or stored.batch_size)
        with self._own.computing():
            result = {split: evaluator.metrics(split, settings) for split in ("valid", "test")}
            if evaluator is self._own.evaluator and self.folder.model_saw_validation():
                cut_offs, recorded = ("", *map(str, settings.ks)), self.folder.results()["valid"]
                result["valid"] = {name: x for name, x in recorded.items() if name.partition("@")[2] in cut_offs}
            baselines = problem_of(self.config).baselines(evaluator, settings, with_slow=False)
            result["baseline"] = baselines[0].metrics
            report.log_metrics(result["valid"], result["test"], baselines)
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
            users: ids. By default those in a table of `items`, or else in `history`, or else all.
            history: a table of user and item, for new users or to add to known ones. It may have the columns time
                and weight. Without times, its rows are the newest, in order.
            items: the only items that may be given. A table of user and item gives each user their own.
            exclude: a table of user and item that may not be given.
            keep_seen: whether a user may get what they have in the data or in `history`.
        """
        options = ListOptions(k, history, items, exclude, keep_seen)
        return as_frame(self.predictor.recommend(self._reader, users, options))

    def score(self, pairs: Any, *, history: Any = None) -> pd.DataFrame:
        """`user,item,score`, `user,item,rating` or `src,dst,score`, for a table of pairs, in its order.

        `history` is as in `recommend`.
        """
        return as_frame(self.predictor.score(self._reader, pairs, history))

    def similar(self, ids: Any = None, k: int = 20, *, items: Any = None) -> pd.DataFrame:
        """`id,rank,neighbor,score`: the k items, or nodes, that are most like each one, of `items` if given."""
        return as_frame(self.predictor.similar(self._reader, ids, k, items))

    def _reading(self, columns: Mapping[str, str | int] | None, form: TextFormat | None) -> Reader:
        if unknown := set(columns or ()) - set(roles := self.predictor.roles):
            raise InputError(f"unknown key columns.{min(unknown)}; this run reads {', '.join(roles)}")
        return replace(self._reader, given=columns or {}, form=form or TextFormat())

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
        run = self.on_graph(**graph, columns=columns, form=form)
        options = ListOptions(k, history, _path(items), exclude, keep_seen)
        chunks = run.predictor.predict(self._reading(columns, form), input, pairs, options, self._ranks)
        if self._ranks and not self._ranks.is_main:
            deque(chunks, 0)  # it works out its share of the lists, and the first rank writes
            return 0
        return write(out, chunks, [*run._sources(), input, history, items, exclude, pairs])

    def write_similar(
        self,
        out: str | Path,
        input: File = None,
        k: int = 20,
        columns: Mapping[str, str | int] | None = None,
        form: TextFormat | None = None,
        *,
        items: File = None,
        **graph: Any,
    ) -> int:
        """Write `similar` for all, or for the ids in the file `input`, and return the number of rows."""
        run = self.on_graph(**graph, columns=columns, form=form)
        chunks = run.predictor.similar(self._reading(columns, form), _path(input), k, _path(items))
        return write(out, chunks, [*run._sources(), input, items])

    def _sources(self) -> list[str]:
        return [*self._own.data.sources, *self.predictor.data.sources]

    def embeddings(self, with_bias: bool = False) -> dict[str, tuple[list[str], np.ndarray]]:
        """The ids, as text, and the vectors of "user" and "item", or of "node".

        `with_bias` gives items their bias as one more column, and users a 1. Inner products then rank as the model.
        """
        vectors = {kind: self.predictor.turned(x) for kind, x in self.predictor.vectors().items()}
        if left_out := self.predictor.left_out():
            log.warning(f"{left_out}, so they do not rank as it does")
        if with_bias:
            bias = self.predictor.bias()
            last = {"user": np.ones(len(vectors["user"]), np.float32), "item": bias}
            vectors = {kind: np.column_stack([x, last[kind]]) for kind, x in vectors.items()}
        return {kind: (list(self.predictor.ids[kind].names), x.copy()) for kind, x in vectors.items()}

    def export(self, out: str | Path, what: str = "vectors", with_bias: bool = False, **graph: Any) -> int:
        """Write "vectors" as `kind,id,bias,0,1,...`, or "splits" as `user,item,split` or `node,split`.

        An item's score for a user is the product of their vectors plus its bias. `with_bias` is as in `embeddings`,
        and leaves the column `bias` out.
        """
        require_choice("what", what, ("vectors", "splits"))
        if with_bias and what == "splits":
            raise InputError("with_bias is for what=vectors")
        run = self.on_graph(**graph, labelled=what == "splits")
        if what == "vectors":
            return write(out, run._vectors(with_bias), run._sources())
        data = self.folder.data() if run.predictor is self._own else run.predictor.data
        return write(out, run.predictor.splits(data), run._sources())

    def _vectors(self, with_bias: bool) -> Chunks:
        tables = {kind: (self.predictor.ids[kind].values, x) for kind, (_, x) in self.embeddings(with_bias).items()}
        one_type = len({ids.dtype for ids, _ in tables.values()}) == 1
        for kind, (typed, vectors) in tables.items():
            ids = typed if one_type else np.array(self.predictor.ids[kind].names, object)
            bias = self.predictor.bias() if kind == "item" else np.zeros(len(ids), np.float32)
            for part in parts(len(ids), vectors.shape[1] + 1):
                head = {"kind": np.full(len(ids[part]), kind, object), "id": ids[part]}
                head |= {} if with_bias else {"bias": bias[part]}
                yield head | {str(column): x for column, x in enumerate(vectors[part].T)}
