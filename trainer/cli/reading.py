"""The arguments that the commands on a finished run have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gnn_ascend.data.tables import TextFormat
from gnn_ascend.errors import InputError
from trainer.config.typed import convert


@dataclass(kw_only=True)
class RunArguments:
    run: str
    device: str = "auto"
    backend: str = "auto"
    nodes: str | None = None  # these three are another graph
    edges: str | None = None
    features: str | None = None
    columns: dict[str, int | str] = field(default_factory=dict)
    dataset: dict[str, Any] = field(default_factory=dict)

    def form(self) -> TextFormat:
        form: TextFormat = convert(self.dataset, TextFormat, "dataset")
        return form

    def graph(self) -> dict[str, Any]:
        return {"nodes": self.nodes, "edges": self.edges, "features": self.features}

    def graph_with_format(self) -> dict[str, Any]:
        """For a command that reads no other file."""
        if (self.columns or self.dataset) and not any(self.graph().values()):
            raise InputError("columns and dataset say how to read nodes and edges, which are not given")
        return self.graph() | {"columns": self.columns, "form": self.form()}


@dataclass(kw_only=True)
class FileArguments(RunArguments):
    out: str
    input: str | None = None
    k: int = 20
