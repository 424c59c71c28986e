"""The arguments that the commands on a finished run (predict, similar, evaluate and export) have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError
from trainer.config.typed import convert


@dataclass(kw_only=True)
class RunArguments:
    """The arguments of every command that loads a finished run.

    Attributes:
        run: The run's folder.
        device: Where to compute, such as "auto", "cpu" or "npu".
        backend: Which kernels to use: "auto", "reference" or "dgl".
        nodes: The node table of another graph, to which the run is applied in the place of its own.
        edges: That graph's edge table.
        features: That graph's array of node features.
        graphs: For a run on whole graphs, the table with the labels of the graphs in `nodes` and `edges`.
        columns: The heading or position of a column in the input files, by its role, as in `columns.user=buyer`.
        dataset: The format of those files, as in `dataset.separator=;`. The keys are the fields of `TextFormat`.
    """

    run: str
    device: str = "auto"
    backend: str = "auto"
    nodes: str | None = None
    edges: str | None = None
    features: str | None = None
    graphs: str | None = None
    columns: dict[str, int | str] = field(default_factory=dict)
    dataset: dict[str, Any] = field(default_factory=dict)

    def text_format(self) -> TextFormat:
        """Check the `dataset.*` arguments, and return them as the format of the files to read."""
        form: TextFormat = convert(self.dataset, TextFormat, "dataset")
        return form

    def graph_files(self) -> dict[str, Any]:
        """Return the other graph's files as keyword arguments for `Trained.on_graph`. Those not given are None."""
        return {"nodes": self.nodes, "edges": self.edges, "features": self.features, "graphs": self.graphs}

    def graph_files_with_format(self) -> dict[str, Any]:
        """Return the other graph's files, with their columns and format, as keyword arguments for `Trained.on_graph`.

        This is for a command that reads no other file. So it raises InputError for columns or a format with no graph.
        """
        if (self.columns or self.dataset) and not any(self.graph_files().values()):
            raise InputError("columns and dataset say how to read nodes and edges, which are not given")
        return self.graph_files() | {"columns": self.columns, "form": self.text_format()}


@dataclass(kw_only=True)
class FileArguments(RunArguments):
    """The arguments of the commands that write an answer for each id to a file: predict and similar.

    Attributes:
        out: The file to write.
        input: A file of the ids to answer for. By default, all.
        k: The number of recommendations or neighbours for each id.
    """

    out: str
    input: str | None = None
    k: int = 20
