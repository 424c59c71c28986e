"""What is installed, which releases belong together on an Atlas server, and the commands that install them."""

from __future__ import annotations

import importlib
import os
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

TORCH_INDEX = "https://download.pytorch.org/whl/cpu"
HUAWEI_INDEX = "https://mirrors.huaweicloud.com/ascend/repos/pypi"
CANN_FOLDERS = ("/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest")  # where its installer puts it


class Unavailable(RuntimeError):
    """The device that was asked for cannot be used. The message says what is missing."""


class Stack(NamedTuple):
    """The releases for one CANN. A torch_npu needs the torch whose version it starts with."""

    cann: str
    torch_npu: tuple[str, ...]  # the first is advised, unless the installed torch suits another
    triton_ascend: str
    on_pypi: bool  # or else that triton-ascend comes from Huawei's index
    newest_python: str  # that has wheels of it, and of NumPy 1.26


STACKS = (
    Stack("8.5", ("2.7.1.post2", "2.8.0.post2", "2.9.0"), "3.2.0", True, "3.11"),
    Stack("9.0", ("2.7.1.post4", "2.8.0.post4", "2.9.0.post2", "2.10.0"), "3.2.1", False, "3.12"),
    Stack("9.1", ("2.7.1.post8", "2.9.0.post6", "2.10.0.post4", "2.11.0", "2.12.0", "2.14.0"), "3.2.2", False, "3.12"),
    Stack("9.2", ("2.10.0.post7",), "3.6.0", True, "3.12"),
)


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _numbers(version: str, count: int = 3) -> tuple[int, ...]:
    """CANN's versions, such as 8.3.RC1, are not Python's."""
    return tuple(map(int, re.findall(r"\d+", version)[:count]))


def _torch_of(version: str) -> str:
    """Of a version of torch or of torch_npu."""
    return ".".join(map(str, _numbers(version)))


def cann_version() -> str | None:
    """From CANN's own record, since torch_npu may be missing or may not load."""
    for folder in [os.environ["ASCEND_HOME_PATH"]] if os.environ.get("ASCEND_HOME_PATH") else CANN_FOLDERS:
        for record in sorted(Path(folder).glob("*-linux/ascend_toolkit_install.info")):
            if found := re.search(r"^version=(\d+\.\d\S*)", record.read_text(errors="replace"), re.MULTILINE):
                return found[1]
    return None


def stack_for(cann: str) -> Stack | None:
    """A CANN that is newer than the table gets its last row, and an older one none."""
    return next((x for x in reversed(STACKS) if _numbers(x.cann) <= _numbers(cann, 2)), None)


def commands(stack: Stack, torch: str | None = None) -> list[str]:
    """The same on x86 and on Arm: PyPI's torch may be a CUDA build on either, and would bring its own Triton."""
    torch_npu = next((x for x in stack.torch_npu if torch and _torch_of(x) == _torch_of(torch)), stack.torch_npu[0])
    index = "" if stack.on_pypi else f" --extra-index-url {HUAWEI_INDEX}"
    return [
        f"pip install torch=={_torch_of(torch_npu)}+cpu --index-url {TORCH_INDEX}",
        "pip uninstall -y triton triton-ascend",
        f'pip install ".[npu]" torch_npu=={torch_npu} triton-ascend=={stack.triton_ascend}{index}',
    ]


def advice(cann: str | None) -> str:
    """How to install for that CANN."""
    if not (cann and (stack := stack_for(cann))):
        return f"Install CANN {STACKS[0].cann} or later and source its set_env.sh; then `doctor` gives the commands."
    too_new = sys.version_info[:2] > _numbers(stack.newest_python)
    python = f" with Python {stack.newest_python} or older," * too_new
    known = _numbers(cann, 2) == _numbers(stack.cann)
    heading = f"For CANN {cann}," if known else f"CANN {cann} is newer than we know. To try the newest releases,"
    return "\n    ".join([f"{heading}{python} run in this project's folder:", *commands(stack, installed("torch"))])


def pairing_problem(versions: dict[str, str]) -> str | None:
    """Why those versions do not belong together, as far as is known. Newer ones get the benefit of the doubt."""
    torch_npu, triton, cann = (versions.get(name, "") for name in ("torch_npu", "triton-ascend", "cann"))
    if torch_npu and _torch_of(torch_npu) != _torch_of(versions["torch"]):
        return f"torch_npu {torch_npu} needs the same version of torch, not {versions['torch']}"
    if not _numbers(cann):
        return None
    if not (stack := stack_for(cann)):
        return f"CANN {cann} is older than {STACKS[0].cann}, the first that the kernels are compiled for"
    if any(torch_npu.partition("+")[0] in x.torch_npu for x in STACKS[: STACKS.index(stack)]):
        return f"torch_npu {torch_npu} is for an older CANN; {stack.cann} pairs with {', '.join(stack.torch_npu)}"
    if triton and _numbers(triton) < _numbers(stack.triton_ascend):
        return f"triton-ascend {triton} is for an older CANN; {stack.cann} pairs with {stack.triton_ascend}"
    return None


def cannot_build(cann: str | None) -> bool:
    """The one pair that is known to fail: triton-ascend 3.2.0 does not compile its launcher against CANN 9."""
    return _numbers(installed("triton-ascend") or "") == (3, 2, 0) and _numbers(cann or "", 1) >= (9,)


def triton_problem(backend: str) -> str | None:
    """Why Triton's back end "ascend" or "nvidia" does not load.

    triton and triton-ascend write the same files, and the second may require the first, so their presence says nothing.
    """
    try:
        importlib.import_module(f"triton._C.libtriton.{backend}")
    except Exception as error:  # a mix of two installs raises anything
        return f"{type(error).__name__}: {error}"
    return None
