"""Use a finished run: recommend, score, predict, evaluate and export."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

import ops_ascend as ops
from gnn_ascend.data.building.libraries.graphs import is_graph_sequence, is_library_graph
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError, require_choice
from gnn_ascend.log import log
from ops_ascend import devices
from ops_ascend.runtime import forks
from trainer.config.settings import Eval
from trainer.parallel.world import World, choose_device
from trainer.preflight.readiness import announce_device, check_kernels
from trainer.problems.predictor import Chunks, File, Predictor, chunk_slices
from trainer.problems.registry import problem_of
from trainer.reporting import report
from trainer.run_folder import RunFolder
from trainer.serving.inputs import Reader, RecommendOptions, is_sequence
from trainer.serving.outputs import as_frame, masked_frame, write_chunks

if TYPE_CHECKING:
    import pandas as pd


def load_run(run: str | Path, device: str = "auto", backend: str = "auto") -> Trained:
    """Open a finished run, to recommend, predict, evaluate or export with its model.

    Only the run's folder is needed, and the device may differ from the one that trained it.

    Args:
        run: The run's folder, which `trainer.train` returns under "run_dir".
        device: Where to compute: "auto" (an NPU, else a GPU, else the CPU), "cpu", "npu", "npu:N", "cuda", "cuda:N" or
            "npu_sim".
        backend: Which kernels to use: "auto" (this project's), "reference" (plain torch) or "dgl".

    Returns:
        The loaded run.

    Raises:
        InputError: If the folder holds no finished run, is damaged, or was written by a newer release.
    """
    return Trained(RunFolder(run), device, backend)


def _as_path(file: File) -> Path | None:
    """Return a file's name as a `Path`. Where ids are expected, a `str` would be taken for a single id."""
    return None if file is None else Path(file)


class Trained:
    """A finished run, loaded to answer requests. `trainer.load_run` returns one.

    Wherever a method takes a table, that may be a pandas, Polars or Arrow table, a dict of columns, a list of rows, or
    the path of a file. In a dict, a single id in the place of a column applies to every row.

    Ids are those of the original data, and `196` and `"196"` name the same user. They come back in the type that the
    run was given: numbers from a column of numbers, and text from a CSV file.

    Vectors are computed on the first request and then kept. Threads may share a loaded run. On a CPU so may forked
    processes, such as gunicorn's workers, which then use one thread each.

    A request that the run cannot answer, such as `recommend` on a run that classifies nodes, raises `InputError`.

    Args:
        folder: The run's folder.
        device: Where to compute, as in `load_run`.
        backend: Which kernels to use, as in `load_run`.
        ranks: Under torchrun, the processes that share the users for whom `predict` writes recommendations.

    Attributes:
        folder: The run's folder, with the paths of its files.
        config: The run's config, with this `device` and `backend`, and with the model settings that validation chose.
    """

    def __init__(self, folder: RunFolder, device: str, backend: str, ranks: World | None = None) -> None:
        self.folder = folder
        self.config = replace(folder.config(), device=device, backend=backend)
        self._world = World(choose_device(device, backend))
        self._ranks = ranks
        forks.run_children_serially()
        if not folder.weights.exists():
            raise InputError(f"{folder.path} has no {folder.weights.name} yet; finish it with resume={folder.path}")
        self.config = replace(self.config, model=folder.model_config().model)
        # The base predictor answers about the run's own data. In a copy from `on_graph`, `predictor` is another one.
        self._base_predictor = self._load_predictor(needs_model=False)
        self._base_predictor.rotation = folder.stored_rotation()
        self.predictor = self._base_predictor
        self._reader = Reader(self.config.dataset, self._base_predictor.schema())

    def _load_predictor(self, needs_model: bool) -> Predictor:
        """Load the run's predictor. Unless it `needs_model`, it may answer from stored vectors alone."""
        config = self.config
        world = self._world
        with ops.use_backend(config.backend), torch.no_grad(), devices.private_random(world.device):
            announce_device(config.device, config.backend, world)
            problem = problem_of(config)
            check_kernels(problem.spec, world, stored=True)
            return problem.predictor(self.folder, world, needs_model)

    def _reader_for(self, columns: Mapping[str, str | int] | None, form: TextFormat | None) -> Reader:
        """Return the run's reader, with the column names and the text format that a caller has given."""
        roles = self.predictor.roles
        unknown_roles = set(columns or ()) - set(roles)
        if unknown_roles:
            raise InputError(f"unknown key columns.{min(unknown_roles)}; this run reads {', '.join(roles)}")
        return replace(self._reader, named_columns=columns or {}, form=form or TextFormat())

    def _source_files(self) -> list[str]:
        """Return the files of the run's data, and of the other graph if there is one. No output may replace them."""
        return [*self._base_predictor.data.sources, *self.predictor.data.sources]

    @cached_property
    def model(self) -> Any:
        """The trained model: a `torch.nn.Module` in evaluation mode, on the device.

        A run with `train.shard=rows` answers requests from its stored vectors, and loads the model only for this.
        """
        if self._base_predictor.has_model:
            return self._base_predictor.model
        return self._load_predictor(needs_model=True).model

    def on_graph(
        self,
        nodes: Any = None,
        edges: Any = None,
        features: Any = None,
        *,
        graphs: Any = None,
        labelled: bool = False,
        columns: Mapping[str, str | int] | None = None,
        form: TextFormat | None = None,
    ) -> Trained:
        """Apply a run that was trained on a graph to another graph (inductive inference). Nothing is trained.

        The node table's columns become features by the transform that training fitted. A run without node features, or
        with `dataset.relations`, cannot be applied to another graph.

        Args:
            nodes: The other graph's node table, or the path of its file.
            edges: Its edge table, or the path of its file. Without edges, each node is judged by its own features.
            features: Its array of node features, or the path of its file, if the run was given `dataset.features`.
            graphs: For a run on whole graphs, their table of labels, or a sequence of PyG or DGL graphs.
            labelled: Whether to prepare the graph for testing: read the nodes' labels, or hold out some of its links.
            columns: The heading or position (from 0) of columns that are not found by their names. The keys are
                "node", "label", "split", "src", "dst", "weight" and "edge_type".
            form: The files' separator, encoding and other format settings, where they cannot be detected.

        Returns:
            A loaded run that answers about the other graph. If no graph is given, it is this run itself.
        """
        if nodes is None and edges is None and features is None and graphs is None:
            return self
        if graphs is not None and features is not None:
            raise InputError("graphs and features cannot both be given: whole graphs have their features in columns")
        other = copy.copy(self)
        with self._base_predictor.computing():
            reader = self._reader_for(columns, form)
            if graphs is None:
                other.predictor = self._base_predictor.on_graph(reader, nodes, edges, features, labelled)
            else:
                other.predictor = self._base_predictor.on_graphs(reader, graphs, nodes, edges, labelled)
        return other

    def predict_nodes(
        self, nodes: Any = None, edges: Any = None, features: Any = None, *, probabilities: bool = False
    ) -> pd.DataFrame:
        """Predict the labels or values of nodes, in the run's own graph or in another graph.

        Args:
            nodes: A sequence of ids in the run's own graph, or another graph's node table. By default, all nodes of the
                run's own graph. A node table needs an id column and the feature columns that training had. An unknown
                id gets a warning and the training nodes' majority label or mean value, with no probability. A PyG or
                DGL graph takes the place of all three tables.
            edges: The other graph's edge table, with a source and a destination column, or the path of its file.
            features: The other graph's (nodes, width) array of features, if the run was given `dataset.features`.
            probabilities: Whether each node gets one row, with a column `probability_NAME` for every class or label.

        Returns:
            A DataFrame with the columns `node,label,probability`, or `node,value` for regression. With two classes, a
            further column such as `probability_fraud` has the probability of one of them. With multi-label targets, a
            node has a row for each label whose probability is over a half, or else for its likeliest label.
        """
        if edges is None and features is None and is_sequence(nodes) and not is_library_graph(nodes):
            return as_frame(self.predictor.classify(self._reader.read_ids(nodes, "nodes", "node"), probabilities))
        return as_frame(self.on_graph(nodes, edges, features).predictor.classify(None, probabilities))

    def predict_graphs(self, nodes: Any = None, edges: Any = None, *, probabilities: bool = False) -> pd.DataFrame:
        """Predict the labels or values of whole graphs: new ones, or the run's own.

        Args:
            nodes: The new graphs' node table, in which each row names its graph; or a sequence of PyG or DGL graphs;
                or a sequence of ids of the run's own graphs. By default, all of the run's own graphs.
            edges: The new graphs' edge table, or the path of its file.
            probabilities: Whether each graph gets one row, with a column `probability_NAME` for every class or label.

        Returns:
            A DataFrame with the columns `graph,label,probability`, or `graph,value` for regression, as in
            `predict_nodes`. The ids of PyG's and DGL's graphs are their positions in the sequence.
        """
        if is_library_graph(nodes) or is_graph_sequence(nodes):
            return as_frame(self.on_graph(None, edges, graphs=nodes).predictor.classify_graphs(None, probabilities))
        if edges is None and is_sequence(nodes):
            names = self._reader.read_ids(nodes, "nodes", "graph")
            return as_frame(self.predictor.classify_graphs(names, probabilities))
        return as_frame(self.on_graph(nodes, edges).predictor.classify_graphs(None, probabilities))

    def evaluate(
        self, ks: Sequence[int] | None = None, batch_size: int | None = None, *, test: Any = None, **graph: Any
    ) -> dict[str, dict[str, Any]]:
        """Compute the run's validation, test and baseline metrics again, and log them. The run's folder is not changed.

        Args:
            ks: The cut-offs of ranking metrics. By default, the run's `eval.ks`.
            batch_size: The number of users who are ranked at a time. By default, the run's `eval.batch_size`.
            test: A table of newer interactions to test a recommender on, in the place of its own test split. It is read
                as the run's data was, and `columns` and `form` apply to it. A refit can be measured in this way too.
            **graph: Another graph to test on: `nodes`, `edges`, `features`, `columns` and `form`, as in `on_graph`.
                The test nodes are those of its table's own split if it has one, and otherwise all labelled nodes.

        Returns:
            The metrics by name under "valid", "test" and "baseline", such as `result["test"]["recall@20"]`. The
            baseline is measured on the test split. If the stored model trained on the validation rows too, "valid" has
            the metrics that the run recorded before that, at those of the cut-offs that it recorded. With `test`,
            "valid" is empty, "test_interval" has the ends of each metric's 95% interval, and "test_rows" counts all
            "rows", those that were dropped because the run was "trained_on" them, "repeats" of earlier pairs, rows
            "filtered" by their weight or rating, and the rows that were "tested".

        Raises:
            InputError: If there is nothing to test on, as in a refit, which holds no data out.
        """
        settings = replace(
            self.config.eval,
            ks=self.config.eval.ks if ks is None else list(ks),
            batch_size=batch_size or self.config.eval.batch_size,
        )
        run = self.on_graph(**graph, labelled=True)
        if test is not None:
            return run._evaluate_later(test, self._reader_for(graph.get("columns"), graph.get("form")), settings)
        evaluator = run.predictor.evaluator
        is_runs_own_data = evaluator is self._base_predictor.evaluator
        origin = self.folder.origin()
        if origin and is_runs_own_data:
            raise InputError(f"{self.folder.path} is a refit, with nothing held out; evaluate {origin.measured_by}")
        if not len(evaluator.data.test):
            raise InputError("that graph has nothing to test on: no labelled test node, or it is not `labelled`")
        with self._base_predictor.computing():
            valid = evaluator.metrics("valid", settings)
            evaluation = evaluator.evaluate("test", settings)
            result = {"valid": valid, "test": evaluation.metrics}
            if is_runs_own_data and self.folder.model_saw_validation():
                result["valid"] = self._recorded_validation_metrics(settings.ks)
            baselines = problem_of(self.config).baselines(evaluator, settings, with_slow=False)
            result["baseline"] = baselines[0].metrics
            report.log_metrics(result["valid"], result["test"], baselines, evaluation.intervals)
        return result

    def _evaluate_later(self, table: Any, reader: Reader, settings: Eval) -> dict[str, dict[str, Any]]:
        """Do the work of `evaluate` for a `table` of newer interactions."""
        with self.predictor.computing():
            evaluator, counts = self.predictor.later_evaluator(reader, table)
            test = evaluator.evaluate("test", settings)
            baselines = problem_of(self.config).baselines(evaluator, settings, with_slow=False)
        report.log_metrics({}, test.metrics, baselines, test.intervals)
        result: dict[str, Any] = {"valid": {}, "test": test.metrics, "test_interval": test.intervals}
        result["test_rows"] = counts
        return result | {baseline.key: baseline.metrics for baseline in baselines}

    def _recorded_validation_metrics(self, ks: Sequence[int]) -> dict[str, float]:
        """Return the validation metrics in metrics.json that have one of these cut-offs, or have no cut-off."""
        cut_offs = ("", *map(str, ks))
        recorded = self.folder.results()["valid"]
        return {name: value for name, value in recorded.items() if name.partition("@")[2] in cut_offs}

    def recommend(
        self,
        users: Any = None,
        k: int = 20,
        *,
        history: Any = None,
        items: Any = None,
        exclude: Any = None,
        keep_seen: bool = False,
        at_most: Mapping[str, int] | None = None,
        item_columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Recommend each user's top k items.

        Filters apply before the cut, so a user gets exactly `k` items whenever `k` are allowed. Unknown items in the
        arguments are skipped, with a warning.

        Args:
            users: A sequence of user ids. By default, the users in `items` if that is a table of user and item, or else
                those in `history`, or else all users.
            k: The number of items for each user.
            history: A table of user and item with interactions that training did not see: a new user's clicks (cold
                start), or a known user's fresh ones. It may have the columns `time` and `weight`, or those that
                training read them from. Rows without times count as the newest, in order. Nothing is trained.
            items: The only items that may be recommended, such as those in stock. A sequence of ids applies to all
                users. A table of user and item gives each user their own candidates.
            exclude: A table of user and item with pairs that may not be recommended.
            keep_seen: Whether users may get items that they have in the run's data or in `history`. A run with
                `dataset.repeats=true` always allows that.
            at_most: For columns of the run's item table, the most items of one list that may share a value, as in
                `{"brand": 2}`. Better items come first, and an item with an empty cell is never held back.
            item_columns: Columns of the run's item table to add to the answer, as in `["title"]`.

        Returns:
            A DataFrame with the columns `user,rank,item,score`, where rank 1 is a user's best item. For a rating model,
            `score` is the predicted rating. A user with no training pair and no history gets the most popular items,
            with NaN for their scores.

        Raises:
            InputError: If an id is null, if all of `items` are unknown, or if the model cannot use a `history`.
        """
        options = RecommendOptions(k, history, items, exclude, keep_seen, at_most, item_columns)
        return as_frame(self.predictor.recommend(self._reader, users, options))

    def score(self, pairs: Any, *, history: Any = None) -> pd.DataFrame:
        """Score given pairs of a user and an item, or of two nodes in a run that predicts links.

        Args:
            pairs: A table of user and item, or of src and dst.
            history: A table of interactions that training did not see, as in `recommend`.

        Returns:
            A DataFrame with a row for each pair, in order. Its columns are `user,item,score` for ranking,
            `user,item,rating` for ratings, and `src,dst,score` for links. A pair with an unknown id gets a warning. Its
            score is NaN, and its rating is the mean rating plus the bias of the known side.
        """
        return as_frame(self.predictor.score(self._reader, pairs, history))

    def explain(self, user: Any, item: Any, history: Any = None) -> pd.DataFrame:
        """Divide one user's score for one item among the signals, and among the user's items that each came from.

        Args:
            user: The user's id.
            item: The item's id.
            history: A table of interactions that training did not see, as in `recommend`.

        Returns:
            A DataFrame with the columns `signal,source,contribution`, whose contributions add up to the score. A signal
            is "model" (the model's own score), "popularity", "trend", "recency", "transitions", "repeat", "blend" or
            "content". A source is one of the user's items, and is missing for a part that comes from none of them. The
            signal that adds most comes first.

        Raises:
            InputError: If the run does not rank items, the item is unknown, or the user is unknown and has no history.
        """
        return masked_frame(self.predictor.explain(self._reader, user, item, history))

    def with_items(self, table: Any, *, form: TextFormat | None = None) -> Trained:
        """Return a run that also ranks new items, by their content. Nothing is trained, and nothing is stored.

        This run is not changed, and in the new one its items keep their scores unless `table` changes their rows.

        Args:
            table: A table with the columns of the run's `dataset.item_table`, or the path of its file. It may list
                known items too, whose rows it then replaces.
            form: The file's separator, encoding and other format settings, where they cannot be detected.

        Raises:
            InputError: If the run has no item table, or `table` lacks a column that the run compares items by.
        """
        other = copy.copy(self)
        other.predictor = self.predictor.with_items(self._reader_for(None, form), table)
        other._base_predictor = other.predictor
        return other

    def similar(self, ids: Any = None, k: int = 20, *, items: Any = None) -> pd.DataFrame:
        """Find each item's k most similar items, or each node's k most similar nodes, by the cosine of their vectors.

        Nothing is its own neighbour. A run that predicts links also leaves out the nodes that a node is linked to in
        the training graph. An item without interactions is compared by its row of the item table, if the run has one.

        Args:
            ids: A sequence of the items or nodes whose neighbours are wanted. By default, all. An id that is unknown
                or was not trained gets a warning and no rows.
            k: The number of neighbours for each id.
            items: A sequence of the only items or nodes that may be neighbours. By default, all may.

        Returns:
            A DataFrame with the columns `id,rank,neighbor,score`, where rank 1 is the nearest and score is the cosine.
        """
        return as_frame(self.predictor.similar(self._reader, ids, k, items))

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
        at_most: Mapping[str, int] | None = None,
        item_columns: Sequence[str] | None = None,
        pairs: File = None,
        **graph: Any,
    ) -> int:
        """Write the run's predictions to a file, as `python -m trainer.predict` does.

        The file's columns are `user,rank,item,score` for ranking, `user,item,rating` for ratings, those of
        `predict_nodes` for nodes, and `src,dst,score` for links. It is written in chunks, so it may be larger than
        memory.

        Args:
            out: The file to write. Its name ends in .csv, .tsv, either of those with .gz, or .parquet.
            input: A file of the users or nodes to predict for. By default, all. For a rating run it may hold pairs to
                rate. For a run that predicts links, it holds the pairs to score.
            k: The number of items for each user.
            columns: The heading or position (from 0) of columns that are not found by their names, by role, such as
                `{"user": "buyer"}`. It applies to all the files that are read.
            form: The files' separator, encoding and other format settings, where they cannot be detected.
            history: A file of interactions that training did not see, as in `recommend`.
            items: A file of the only items that may be recommended, as in `recommend`.
            exclude: A file of the pairs of user and item that may not be recommended.
            keep_seen: Whether users may get items that they have in the run's data or in `history`.
            at_most: Caps on the values of columns of the item table, as in `recommend`.
            item_columns: Columns of the item table to add to the recommendations.
            pairs: A file of pairs to score, as in `score`, in the place of recommending. It cannot go with `input`.
            **graph: Another graph to predict on: `nodes`, `edges` and `features`, as in `on_graph`.

        Returns:
            The number of rows written. Under torchrun only the first rank writes, and the others return 0.
        """
        run = self.on_graph(**graph, columns=columns, form=form)
        options = RecommendOptions(k, history, _as_path(items), exclude, keep_seen, at_most, item_columns)
        chunks = run.predictor.predict(self._reader_for(columns, form), input, pairs, options, self._ranks)
        if self._ranks and not self._ranks.is_main:
            for _ in chunks:  # iterating computes this rank's share of the recommendations for the first rank
                pass
            return 0
        return write_chunks(out, chunks, [*run._source_files(), input, history, items, exclude, pairs])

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
        """Write each item's or node's k nearest neighbours to a file, as `python -m trainer.similar` does.

        The file has the columns of `similar`: `id,rank,neighbor,score`.

        Args:
            out: The file to write. Its name ends in .csv, .tsv, either of those with .gz, or .parquet.
            input: A file of the items or nodes whose neighbours are wanted. By default, all.
            k: The number of neighbours for each id.
            columns: The heading or position (from 0) of columns that are not found by their names, by role, such as
                `{"item": "sku"}`.
            form: The files' separator, encoding and other format settings, where they cannot be detected.
            items: A file of the only items or nodes that may be neighbours.
            **graph: Another graph to search in: `nodes`, `edges` and `features`, as in `on_graph`.

        Returns:
            The number of rows written.
        """
        run = self.on_graph(**graph, columns=columns, form=form)
        chunks = run.predictor.similar(self._reader_for(columns, form), _as_path(input), k, _as_path(items))
        return write_chunks(out, chunks, [*run._source_files(), input, items])

    def embeddings(self, with_bias: bool = False) -> dict[str, tuple[list[str], np.ndarray]]:
        """Return the learned vectors of the users and items, or of the nodes, with their ids.

        An item's score for a user is the inner product of their vectors, plus the item's bias. If the model's scores
        have other parts too, a warning says so. A node's vector is the model's last hidden layer, or for links its
        output. A refit's vectors are rotated to match those of the run that it refitted, which changes no score.

        Args:
            with_bias: Whether to add a last column that holds each item's bias, and 1 for each user. An inner-product
                index such as FAISS's `IndexFlatIP` then ranks as the model does. Only for runs on users and items.

        Returns:
            A pair `(ids, vectors)` under "user" and under "item", or under "node". `ids` is a list of text, and
            `vectors` is a new float32 array with a row for each id.
        """
        vectors = {kind: self.predictor.rotate_vectors(table) for kind, table in self.predictor.vectors().items()}
        left_out = self.predictor.export_warning()
        if left_out:
            log.warning(f"{left_out}, so they do not rank as it does")
        if with_bias:
            item_biases = self.predictor.bias()  # first, because it refuses a run that has no users and items
            last_column = {"user": np.ones(len(vectors["user"]), np.float32), "item": item_biases}
            vectors = {kind: np.column_stack([table, last_column[kind]]) for kind, table in vectors.items()}
        return {kind: (list(self.predictor.ids[kind].names), table.copy()) for kind, table in vectors.items()}

    def export(self, out: str | Path, what: str = "vectors", with_bias: bool = False, **graph: Any) -> int:
        """Write the run's embeddings, or the splits of its data, to a file, as `python -m trainer.export` does.

        Args:
            out: The file to write. Its name ends in .csv, .tsv, either of those with .gz, or .parquet.
            what: "vectors" writes the vectors of `embeddings`, in the columns `kind,id,bias,0,1,...`, where `kind` is
                user, item or node. "splits" writes whether each row of the data was in train, valid or test, in the
                columns `user,item,split`, `node,split` or `src,dst,split`, so that another system can be tested on
                the same rows.
            with_bias: Whether the bias is the vectors' last column, as in `embeddings`, in the place of the column
                `bias`. Only for "vectors".
            **graph: Another graph to export: `nodes`, `edges`, `features`, `columns` and `form`, as in `on_graph`.

        Returns:
            The number of rows written.
        """
        require_choice("what", what, ("vectors", "splits"))
        if with_bias and what == "splits":
            raise InputError("with_bias is for what=vectors")
        run = self.on_graph(**graph, labelled=what == "splits")
        if what == "vectors":
            return write_chunks(out, run._vector_chunks(with_bias), run._source_files())
        # The base predictor's own data may have the validation rows merged into the training rows.
        data = self.folder.data() if run.predictor is self._base_predictor else run.predictor.data
        return write_chunks(out, run.predictor.splits(data), run._source_files())

    def _vector_chunks(self, with_bias: bool) -> Chunks:
        """Yield the rows that `export` writes for "vectors"."""
        vectors_by_kind = {kind: vectors for kind, (_, vectors) in self.embeddings(with_bias).items()}
        # Users and items share the column `id`. If their ids differ in type, all are written as text.
        have_one_type = len({self.predictor.ids[kind].values.dtype for kind in vectors_by_kind}) == 1
        for kind, vectors in vectors_by_kind.items():
            if have_one_type:
                ids = self.predictor.ids[kind].values
            else:
                ids = np.array(self.predictor.ids[kind].names, object)
            bias = self.predictor.bias() if kind == "item" else np.zeros(len(ids), np.float32)
            for rows in chunk_slices(len(ids), vectors.shape[1] + 1):
                chunk = {"kind": np.full(len(ids[rows]), kind, object), "id": ids[rows]}
                if not with_bias:
                    chunk["bias"] = bias[rows]
                for dimension, values in enumerate(vectors[rows].T):
                    chunk[str(dimension)] = values
                yield chunk
