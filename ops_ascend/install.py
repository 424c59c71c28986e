"""The releases that belong together on an Atlas server, what is installed, and the commands that install them.

CANN is Huawei's toolkit for Ascend NPUs, as CUDA is for GPUs. torch_npu adds the device "npu" to torch, and
triton-ascend compiles Triton kernels for it. Each release of CANN works with certain releases of those two.
"""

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
    """The error for a device that was asked for and cannot be used. Its message says what is missing."""


class Stack(NamedTuple):
    """The package releases that work with one release of CANN.

    Attributes:
        cann: CANN's major and minor version.
        torch_npu: The releases of torch_npu. Each needs the torch whose version it starts with. The first is advised,
            unless another suits the installed torch.
        triton_ascend: The release of triton-ascend. Its post releases, such as 3.6.0.post2, work too.
        on_pypi: Whether PyPI has that triton-ascend. If not, it comes from Huawei's index.
        newest_python: The newest Python that has wheels of that triton-ascend and of NumPy 1.26.
    """

    cann: str
    torch_npu: tuple[str, ...]
    triton_ascend: str
    on_pypi: bool
    newest_python: str


# Oldest first.
STACKS = (
    Stack("8.5", ("2.7.1.post2", "2.8.0.post2", "2.9.0"), "3.2.0", True, "3.11"),
    Stack("9.0", ("2.7.1.post4", "2.8.0.post4", "2.9.0.post2", "2.10.0"), "3.2.1", False, "3.12"),
    Stack("9.1", ("2.7.1.post8", "2.9.0.post6", "2.10.0.post4", "2.11.0", "2.12.0"), "3.2.2", False, "3.12"),
    Stack("9.2", ("2.10.0.post7",), "3.6.0", False, "3.12"),
)
# From this release on, torch's headers need C++20, and every triton-ascend in `STACKS` builds against them as C++17.
FIRST_TORCH_IN_CPP20 = "2.14"


def installed_version(package: str) -> str | None:
    """Return the version of an installed package without importing it, or None if it is not installed."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _version_numbers(version: str, count: int = 3) -> tuple[int, ...]:
    """Return the first `count` numbers in a version. CANN's versions, such as 8.3.RC1, do not follow Python's rules."""
    return tuple(int(number) for number in re.findall(r"\d+", version)[:count])


def _torch_release(version: str) -> str:
    """Return the torch release in a version of torch or torch_npu: "2.7.1" for "2.7.1+cpu" or "2.7.1.post2"."""
    return ".".join(str(number) for number in _version_numbers(version))


def cann_version() -> str | None:
    """Return the version of the installed CANN, or None if there is none.

    It is read from CANN's install record, since torch_npu may be missing or may not load.
    """
    home = os.environ.get("ASCEND_HOME_PATH")
    folders = (home,) if home else CANN_FOLDERS
    for folder in folders:
        for record in sorted(Path(folder).glob("*-linux/ascend_toolkit_install.info")):
            match = re.search(r"^version=(\d+\.\d\S*)", record.read_text(errors="replace"), re.MULTILINE)
            if match:
                return match[1]
    return None


def stack_for(cann: str) -> Stack | None:
    """Return the torch_npu and triton-ascend releases that work with the version `cann` of CANN, Huawei's toolkit.

    A version newer than any in the table `STACKS` gets the newest entry. A version older than any gets None.
    """
    for stack in reversed(STACKS):
        if _version_numbers(stack.cann) <= _version_numbers(cann, 2):
            return stack
    return None


def install_commands(stack: Stack, torch_version: str | None = None) -> list[str]:
    """Return the pip commands that install torch, torch_npu, triton-ascend and this project on an NPU server.

    The commands are the same on x86 and on Arm. They ask for torch's CPU build, because PyPI's torch may be a CUDA
    build on either, which would bring its own Triton.

    Args:
        stack: The releases of torch_npu and triton-ascend that work with the server's version of the CANN toolkit.
        torch_version: The installed torch's version. That release is kept if `stack` has a torch_npu for it.
    """
    torch_npu = stack.torch_npu[0]
    for release in stack.torch_npu:
        if torch_version and _torch_release(release) == _torch_release(torch_version):
            torch_npu = release
            break
    extra_index = "" if stack.on_pypi else f" --extra-index-url {HUAWEI_INDEX}"
    triton_ascend = f'"triton-ascend=={stack.triton_ascend}.*"'  # without the star, pip excludes post releases
    return [
        f"pip install torch=={_torch_release(torch_npu)}+cpu --index-url {TORCH_INDEX}",
        "pip uninstall -y triton triton-ascend",
        f'pip install ".[npu]" torch_npu=={torch_npu} {triton_ascend}{extra_index}',
    ]


def install_advice(cann: str | None) -> str:
    """Return a message that tells the user what to install for an NPU.

    `cann` is the installed version of CANN, Huawei's toolkit. The message has the pip commands for that version. If
    `cann` is None or too old, it says to install CANN first.
    """
    stack = stack_for(cann) if cann else None
    if cann is None or stack is None:
        return f"Install CANN {STACKS[0].cann} or later and source its set_env.sh; then `doctor` gives the commands."
    if _version_numbers(cann, 2) == _version_numbers(stack.cann):
        heading = f"For CANN {cann},"
    else:
        heading = f"CANN {cann} is newer than we know. To try the newest releases,"
    if sys.version_info[:2] > _version_numbers(stack.newest_python):
        heading += f" with Python {stack.newest_python} or older,"
    commands = install_commands(stack, installed_version("torch"))
    return "\n    ".join([f"{heading} run in this project's folder:", *commands])


def pairing_problem(versions: dict[str, str]) -> str | None:
    """Return why these versions do not work together, or None if no clash is known.

    A release that is newer than those in `STACKS` gets the benefit of the doubt.

    Args:
        versions: The version of "torch", and those of "torch_npu", "triton-ascend" and "cann" that are installed.
    """
    torch_npu = versions.get("torch_npu", "")
    triton = versions.get("triton-ascend", "")
    cann = versions.get("cann", "")
    if torch_npu and _torch_release(torch_npu) != _torch_release(versions["torch"]):
        return f"torch_npu {torch_npu} needs the same version of torch, not {versions['torch']}"
    problem = build_problem(triton, None, versions["torch"])
    if problem:
        return problem
    if not _version_numbers(cann):  # CANN is missing, or its version is "unknown"
        return None
    stack = stack_for(cann)
    if stack is None:
        return f"CANN {cann} is older than {STACKS[0].cann}, the first that the kernels are compiled for"
    older_stacks = STACKS[: STACKS.index(stack)]
    if any(torch_npu.partition("+")[0] in older.torch_npu for older in older_stacks):
        return f"torch_npu {torch_npu} is for an older CANN; {stack.cann} pairs with {', '.join(stack.torch_npu)}"
    if triton and _version_numbers(triton) < _version_numbers(stack.triton_ascend):
        return f"triton-ascend {triton} is for an older CANN; {stack.cann} pairs with {stack.triton_ascend}"
    return None


def build_problem(triton_ascend: str | None, cann: str | None, torch_version: str) -> str | None:
    """Return why that release of triton-ascend cannot build kernels with this CANN and torch, or None if it may.

    A release that is newer than those in `STACKS` gets the benefit of the doubt.
    """
    if not triton_ascend:
        return None
    release = _version_numbers(triton_ascend)
    if cann and release == (3, 2, 0) and _version_numbers(cann, 1) >= (9,):
        return f"triton-ascend 3.2.0 cannot build kernels on CANN {cann}"
    is_known = release <= _version_numbers(STACKS[-1].triton_ascend)
    if is_known and _version_numbers(torch_version, 2) >= _version_numbers(FIRST_TORCH_IN_CPP20):
        return (
            f"triton-ascend {triton_ascend} cannot build kernels with torch {torch_version}: it compiles as C++17, and "
            f"torch's headers need C++20 from {FIRST_TORCH_IN_CPP20} on"
        )
    return None


def triton_problem(backend: str) -> str | None:
    """Import Triton's back end "ascend" or "nvidia". Return the error as text, or None if it loads.

    The list of installed packages cannot answer this: triton and triton-ascend write the same files, and the second
    may require the first.
    """
    try:
        importlib.import_module(f"triton._C.libtriton.{backend}")
    except Exception as error:  # a mix of two installs can raise any type of error
        return f"{type(error).__name__}: {error}"
    return None
