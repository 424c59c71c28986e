"""Serve a run on whole graphs: the class, the labels or the value of each graph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from gnn_ascend.data.building.graphs.edges import ENDS
from gnn_ascend.data.building.graphs.other_graphs import OtherGraphsReader
from gnn_ascend.data.graphs import Graphs
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError
from gnn_ascend.models.core.graph_model import GraphModel
from trainer.parallel.world import World
from trainer.problems.graphs.evaluator import WholeGraphEvaluator
from trainer.problems.predictor import Chunks, File, Predictor
from trainer.problems.shared.targets.answers import predicted_rows, refuse_recommending
from trainer.serving.inputs import Reader, RecommendOptions


class WholeGraphPredictor(Predictor[GraphModel, Graphs]):
    """Predicts the class, the labels or the value of whole graphs: the run's own, or new ones."""

    similar_kind = "graph"
    roles = ("graph", "node", "label", "split", *ENDS)
    evaluator: WholeGraphEvaluator

    def predict(
        self, reader: Reader, input: File, pairs: File, options: RecommendOptions, ranks: World | None
    ) -> Chunks:
        """Answer `python -m trainer.predict`: predict for the graphs whose ids the file `input` lists, or for all.

        `pairs` and the filters in `options` are only for other problems, and raise InputError. `ranks` is not used.
        """
        refuse_recommending(self, pairs, options)
        if input is None:
            return self.classify_graphs(None)
        return self.classify_graphs(reader.read_ids(Path(input), "input", "graph", self.ids["graph"].index))

    def classify(self, names: list[str] | None, probabilities: bool = False) -> Chunks:
        """Raise InputError, since this run has no predictions for nodes."""
        raise InputError("this run predicts for whole graphs; use predict_graphs")

    def classify_graphs(self, names: list[str] | None, probabilities: bool = False) -> Chunks:
        """Yield predictions for the graphs with these ids, or for all graphs, as chunks of a table.

        Args:
            probabilities: whether to add a column with the probability of each class or label.
        """
        return predicted_rows(self, self.evaluator, names, probabilities)

    def on_graph(self, reader: Reader, nodes: Any, edges: Any, features: Any, labelled: bool) -> WholeGraphPredictor:
        """Return a predictor for the graphs in a node table and an edge table. `features` must be None."""
        if features is not None:
            raise InputError("this run takes its features from the columns of nodes and edges, so not from features")
        return self.on_graphs(reader, None, nodes, edges, labelled)

    def on_graphs(self, reader: Reader, graphs: Any, nodes: Any, edges: Any, labelled: bool) -> WholeGraphPredictor:
        """Return a predictor that applies the same trained model to other graphs.

        Args:
            reader: has the caller's column names and text format.
            graphs, nodes, edges: their tables or files, which are read as the training graphs' were. `graphs` may be
                None, or a sequence of PyG or DGL graphs in the place of all three.
            labelled: whether the graphs are for evaluation, and so need labels.
        """

        def read(form: TextFormat) -> Graphs:
            other_graphs = OtherGraphsReader(self.data, self.config.dataset, reader.named_columns, form)
            return other_graphs.read(graphs, nodes, edges, labelled)

        data = reader.read_with_format(read)
        return type(self)(
            WholeGraphEvaluator(self.model, data, self.evaluator.world, self.evaluator.target), self.config
        )
