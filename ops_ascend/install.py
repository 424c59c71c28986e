"""What is installed, and the error for a device whose needs are not met."""

from __future__ import annotations

from importlib import metadata


class Unavailable(RuntimeError):
    """The device that was asked for cannot be used. The message says what is missing."""


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def triton_clash() -> str | None:
    if not (installed("triton") and installed("triton-ascend")):
        return None
    return (
        "triton and triton-ascend are both installed, and overwrite each other's files; "
        "run `pip uninstall triton triton-ascend`, then install triton-ascend for an NPU or triton for anything else"
    )
