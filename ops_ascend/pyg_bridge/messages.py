"""Recognise a layer's `message` that is a copy of the sources' rows, perhaps times weights, and find those weights."""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Copy:
    """Stands in for `x_j`, and only notes what it is multiplied by."""

    factor: Any = None

    def __mul__(self, other: Any) -> Copy:
        return Copy(other if self.factor is None else self.factor * other)

    __rmul__ = __mul__


def _uses(node: ast.AST, name: str) -> int:
    return sum(isinstance(x, ast.Name) and x.id == name for x in ast.walk(node))


def _is_product(node: ast.expr | None, name: str) -> bool:
    """Whether that name is exactly one factor of it, whichever way a condition goes."""
    if isinstance(node, ast.IfExp):
        return not _uses(node.test, name) and _is_product(node.body, name) and _is_product(node.orelse, name)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
        sides = (node.left, node.right), (node.right, node.left)
        return any(_is_product(own, name) and not _uses(other, name) for own, other in sides)
    return isinstance(node, ast.Name) and node.id == name


@functools.lru_cache(256)
def copied_argument(message: Callable[..., Any]) -> str | None:
    """Its one argument such as `x_j`, if its source shows that it only ever returns a product with that."""
    gathered = [name for name in inspect.signature(message).parameters if name.endswith(("_i", "_j"))]
    if len(gathered) != 1 or not gathered[0].endswith("_j") or hasattr(message, "__wrapped__"):
        return None
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(message)))
    except (OSError, TypeError, SyntaxError):
        return None
    name, returns = gathered[0], [x for x in ast.walk(tree) if isinstance(x, ast.Return)]
    nested = sum(isinstance(x, ast.FunctionDef | ast.Lambda) for x in ast.walk(tree)) > 1
    only_returned = _uses(tree, name) == sum(_uses(x, name) for x in returns)
    return (
        name if returns and only_returned and not nested and all(_is_product(x.value, name) for x in returns) else None
    )
