"""Recognition of a layer's `message` that only scales the sources' features, as in `return weight.view(-1, 1) * x_j`.

`scaled_argument` reads the function's source to prove that it has this form. Calling it with a `FactorRecorder` in
place of `x_j` then gives the factors, without gathering any features.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class FactorRecorder:
    """A stand-in for `x_j`, the source features in a PyG layer's `message`, that records what it is multiplied by.

    So `weight * FactorRecorder()` is a recorder whose `factors` are `(weight,)`, and no features need to be gathered.

    Attributes:
        factors: All that it has been multiplied by, in order.
    """

    factors: tuple[Any, ...] = ()
    __array_ufunc__ = None  # makes NumPy's numbers leave a product with this object to `__rmul__`

    def __mul__(self, other: Any) -> FactorRecorder:
        return FactorRecorder((*self.factors, other))

    __rmul__ = __mul__


@functools.lru_cache(256)
def scaled_argument(message: Callable[..., Any]) -> str | None:
    """Read the source of a PyG layer's `message` to see whether it only scales the source nodes' features.

    Returns:
        The name of the argument with those features, such as "x_j", if every `return` gives that argument or a product
        with it, as in `return weight * x_j`. None if the function uses the argument in any other way, has another
        argument that ends in "_i" or "_j", or has no source to read.
    """
    gathered = [name for name in inspect.signature(message).parameters if name.endswith(("_i", "_j"))]
    if len(gathered) != 1 or not gathered[0].endswith("_j"):
        return None
    if hasattr(message, "__wrapped__"):  # the source would not show what its decorator does
        return None
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(message)))
    except (OSError, TypeError, SyntaxError):
        return None

    name = gathered[0]
    num_functions = sum(isinstance(node, ast.FunctionDef | ast.Lambda) for node in ast.walk(tree))
    if num_functions > 1:  # a nested function's returns are not those of `message`
        return None
    returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
    uses_in_returns = sum(_count_uses(node, name) for node in returns)
    if not returns or _count_uses(tree, name) != uses_in_returns:
        return None
    if not all(_is_multiple_of(node.value, name) for node in returns):
        return None
    return name


def _count_uses(tree: ast.AST, name: str) -> int:
    return sum(isinstance(node, ast.Name) and node.id == name for node in ast.walk(tree))


def _is_multiple_of(expression: ast.expr | None, name: str) -> bool:
    """Return whether `expression` is a product with the variable `name` as exactly one factor, in every branch."""
    if isinstance(expression, ast.IfExp):
        if _count_uses(expression.test, name) > 0:
            return False
        return _is_multiple_of(expression.body, name) and _is_multiple_of(expression.orelse, name)
    if isinstance(expression, ast.BinOp) and isinstance(expression.op, ast.Mult):
        if _count_uses(expression.right, name) == 0:
            return _is_multiple_of(expression.left, name)
        return _count_uses(expression.left, name) == 0 and _is_multiple_of(expression.right, name)
    return isinstance(expression, ast.Name) and expression.id == name
