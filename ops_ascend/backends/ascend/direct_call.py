"""The call of a compiled Triton kernel without Triton's dispatch, which takes longer than a small kernel runs.

This module imports nothing, so that the tests can run it in the environment of Huawei's compiler, which has no torch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def compile_for_direct_calls(
    kernel: Any, args: Sequence[Any], constants: Mapping[str, Any]
) -> Callable[[int, Sequence[Any]], None]:
    """Compile a Triton kernel for the current device, and return a function that launches it there.

    Args:
        kernel: the `triton.jit` function, whose compile-time parameters come last.
        args: run-time arguments. Only their types and their pointers' alignment matter.
        constants: the compile-time (`tl.constexpr`) arguments and any options, by name.

    Returns:
        A function of the number of programs and the run-time arguments. It checks nothing: the arguments must have
        the types and the alignment of `args`.
    """
    compiled = kernel.warmup(*args, grid=(1,), **constants)
    if compiled is None:  # TRITON_INTERPRET=1 compiles nothing
        return lambda programs, args: kernel[(programs,)](*args, **constants)
    compiled[1, 1, 1]  # indexing by a grid builds the kernel's launcher, and launches nothing

    # A launcher takes an argument for each entry of the signature. In triton-ascend 3.2 those are the run-time
    # arguments. From Triton 3.3 on, and so in triton-ascend 3.6, the constants are among them too.
    names_of_constants = kernel.arg_names[len(args) : len(compiled.src.signature)]
    trailing_constants = [constants[name] for name in names_of_constants]

    def call(programs: int, args: Sequence[Any]) -> None:
        compiled[programs, 1, 1](*args, *trailing_constants)

    return call
