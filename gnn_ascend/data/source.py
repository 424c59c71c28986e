"""What every `dataset=` choice is: settings that can load data for a task."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.nodes import Nodes
from gnn_ascend.data.ratings import Ratings
from gnn_ascend.errors import InputError

Data = Interactions | Ratings | Nodes


@dataclass(frozen=True)
class Request:
    task: str  # "ranking", "rating" or "classification"
    seed: int = 0
    root: Path = Path()  # catalogue files lie in <root>/<dataset>/
    url: str = "https://raw.githubusercontent.com"

    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0])

    def require(self, dataset: str, *tasks: str) -> None:
        if self.task not in tasks:
            suited = {"ranking": "lightgcn", "rating": "herec", "classification": "graphsage"}[tasks[-1]]
            raise InputError(f"dataset={dataset} is for {' or '.join(tasks)}, not for {self.task}; try model={suited}")


class Source(Protocol):
    def load(self, request: Request) -> Data: ...


def load_checked(source: Source, request: Request) -> Data:
    data, wanted = source.load(request), {"ranking": Interactions, "rating": Ratings}.get(request.task, Nodes)
    if not isinstance(data, wanted):
        raise InputError(
            f"{type(source).__name__}.load must return {wanted.__name__} for {request.task}, not {type(data).__name__}"
        )
    return data.checked()


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def hashes(*paths: Path | str | None) -> dict[str, str]:
    return {str(path): sha256(path) for path in (Path(given).expanduser().resolve() for given in paths if given)}
