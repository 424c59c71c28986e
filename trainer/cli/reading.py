"""The arguments that the commands which answer a file have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gnn_ascend.data.tables import TextFormat
from trainer.config.typed import convert


@dataclass
class FileArguments:
    run: str
    out: str
    input: str | None = None
    k: int = 20
    device: str = "auto"
    backend: str = "auto"
    columns: dict[str, int | str] = field(default_factory=dict)
    dataset: dict[str, Any] = field(default_factory=dict)

    def form(self) -> TextFormat:
        form: TextFormat = convert(self.dataset, TextFormat, "dataset")
        return form
