"""Marks by which a node model's methods open faster ways to run it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

C = TypeVar("C")


def declares(*abilities: str) -> Callable[[C], C]:
    """Marks a method of a node model or of its layer. An override has only the abilities that it declares itself.

    "sparse": it takes `SparseRows` for the input features.
    "layerwise", of `forward`: it only applies the layers in turn.
    "normalised": as the last step it gives log-probabilities, or passes them on.
    """

    def marked(method: Any) -> Any:
        method.abilities = abilities
        return method

    return marked


def can(ability: str, *methods: object) -> bool:
    return all(ability in getattr(method, "abilities", ()) for method in methods)
