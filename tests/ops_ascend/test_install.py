"""The install checks and advice, on mocked Atlas servers that have CANN's files and the real packages' metadata."""

import shlex
import sysconfig
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from ops_ascend import install
from tests.support import ROOT, cold_python

TORCH_NPU = """
import contextlib, sys, types, torch
from torch.utils import backend_registration

npu = types.SimpleNamespace(
    is_available=lambda: True, device_count=lambda: 8, set_device=lambda _: None, config=types.SimpleNamespace(),
    get_device_name=lambda _: "Ascend910B3", device=lambda _: contextlib.nullcontext(), current_device=lambda: 0,
    get_rng_state=lambda *_: None, set_rng_state=lambda *_: None,
)
torch.utils.rename_privateuse1_backend("npu")
torch._register_device_module("npu", npu)
"""
# Runs `python -m trainer`, and stops it once it has accepted the device.
TRAINER_PROGRAM = """
import platform, runpy, sys, torch
platform.machine, torch.__version__ = lambda: {machine!r}, {torch!r}
from trainer.training import hosts
hosts.load_on_all_ranks = lambda _, world: sys.exit(print("It goes on to load its data for", world.device))
sys.argv[1:] = ["model=lightgcn", "dataset=gowalla", "device=npu"]
runpy.run_module("trainer", run_name="__main__")
"""


def mock_server(folder, cann, packages, has_ascend_backend):
    """Write a server's CANN, compilers and `packages` (name -> version) in `folder`. Return its environment."""
    triton_backend = "ascend" if has_ascend_backend else "nvidia"
    files = {
        "cann/aarch64-linux/ascend_toolkit_install.info": f"package_name=Ascend-cann-toolkit\nversion={cann}\n",
        "site/triton/__init__.py": "",
        f"site/triton/_C/libtriton/{triton_backend}.py": "",
        "site/torch_npu.py": TORCH_NPU,
    }
    for module in ("pybind11", "attr", "decorator"):
        files[f"site/{module}.py"] = "has = lambda _: False"
    for compiler in ("bisheng", "bishengir-compile", "g++"):
        files[f"bin/{compiler}"] = ""
    for name, version in packages.items():
        files[f"site/{name.replace('-', '_')}-{version}.dist-info/METADATA"] = f"Name: {name}\nVersion: {version}\n"
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return {
        "ASCEND_HOME_PATH": str(folder / "cann"),
        "PATH": str(folder / "bin"),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "PYTHONPATH": f"{folder / 'site'}:{ROOT}",
    }


def start_trainer(folder, cann, torch_npu, triton_ascend, machine="aarch64", succeeds=True, has_ascend_backend=True):
    """Start the trainer on a mocked server with these versions, and return what it printed."""
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        pytest.skip("this Python has no headers")
    packages = {"torch_npu": torch_npu, "triton-ascend": triton_ascend}
    if triton_ascend != "3.2.0":  # later releases require upstream Triton
        packages["triton"] = "3.5.0"
    environment = mock_server(folder, cann, packages, has_ascend_backend)
    program = TRAINER_PROGRAM.format(machine=machine, torch=torch_npu.partition(".post")[0] + "+cpu")
    return cold_python("-c", program, cwd=folder, succeeds=succeeds, **environment)


@pytest.mark.slow
@pytest.mark.parametrize(
    "versions",
    [
        ("8.5.0", "2.7.1.post2", "3.2.0", "x86_64"),
        ("9.0.0", "2.7.1.post4", "3.2.1"),
        ("9.1.0-beta.3", "2.9.0.post6", "3.2.2"),
        ("9.2.1", "2.10.0.post7", "3.6.0.post2"),
        ("10.0.RC1", "2.15.0", "4.0.0"),
    ],
    ids=str,
)
def test_the_trainer_starts_on_each_stack_and_on_a_newer_one(tmp_path, versions):
    output = start_trainer(tmp_path, *versions)
    assert "It goes on to load its data for npu:0" in output
    assert "Warning" not in output


@pytest.mark.slow
def test_triton_ascend_3_2_0_on_cann_9_is_refused_with_the_commands_to_run(tmp_path):
    output = start_trainer(tmp_path, "9.1.0", "2.7.1.post8", "3.2.0", succeeds=False)
    assert "cannot build kernels on CANN 9.1.0" in output
    assert f'"triton-ascend==3.2.2.*" --extra-index-url {install.HUAWEI_INDEX}' in output


@pytest.mark.slow
def test_a_back_end_that_upstream_triton_replaced_is_refused_with_the_commands_to_run(tmp_path):
    output = start_trainer(tmp_path, "9.0.0", "2.7.1.post4", "3.2.1", succeeds=False, has_ascend_backend=False)
    assert "Ascend back end does not load" in output
    assert "pip uninstall -y triton triton-ascend" in output


@pytest.mark.parametrize(
    ("torch", "torch_npu", "triton", "cann", "expected"),
    [
        ("2.7.1+cpu", "2.7.1.post2", "3.2.0", "8.5.0", None),
        ("2.7.1+cpu", "2.7.1.post10", "3.6.0", "9.1.1", None),
        ("2.8.0", "2.7.1.post2", "3.2.0", "8.5.0", "same version of torch"),
        ("2.7.1", "2.7.1.post2", "3.2.1", "9.0.0", "2.7.1.post4"),
        ("2.7.1", "2.7.1.post8", "3.2.1", "9.1.0", "pairs with 3.2.2"),
        ("2.7.1", "2.7.1", "3.2.0", "8.3.RC1", "older than 8.5"),
        ("2.7.1", "2.7.1", "3.2.0", "unknown", None),
        ("2.14.0+cpu", "2.14.0", "3.2.2", "9.1.0", "need C++20"),
        ("2.14.0", "2.14.0", "3.6.0.post2", "9.2.0", "need C++20"),
        ("2.14.0", "2.14.0", "3.7.0", "9.2.0", None),
    ],
)
def test_versions_that_clash_are_explained(torch, torch_npu, triton, cann, expected):
    problem = install.pairing_problem({"torch": torch, "torch_npu": torch_npu, "triton-ascend": triton, "cann": cann})
    if expected is None:
        assert problem is None
    else:
        assert expected in problem


def test_the_commands_keep_a_torch_that_suits():
    stack = install.stack_for("9.1.0")
    assert "torch==2.9.0+cpu" in install.install_commands(stack, "2.9.0+cu128")[0]
    assert "torch_npu==2.9.0.post6" in install.install_commands(stack, "2.9.0")[2]
    assert "torch_npu==2.7.1.post8" in install.install_commands(stack, "2.6.0")[2]
    assert "torch==2.7.1+cpu" in install.install_commands(stack, "2.14.0")[0]


def test_the_command_for_cann_9_2_takes_a_post_release_from_huawei_s_index():
    *_, requirement, flag, index = shlex.split(install.install_commands(install.stack_for("9.2.0"))[2])
    assert (flag, index) == ("--extra-index-url", install.HUAWEI_INDEX)
    releases = ["3.2.2", "3.6.0", "3.6.0.post2", "3.6.1"]
    assert list(Requirement(requirement).specifier.filter(releases)) == ["3.6.0", "3.6.0.post2"]


@pytest.mark.parametrize("stack", install.STACKS, ids=lambda stack: stack.cann)
def test_the_manual_has_each_row_and_its_commands(stack):
    reference = (ROOT / "docs/reference/ascend.md").read_text()
    assert f"| {stack.cann} | {', '.join(stack.torch_npu)} | {stack.triton_ascend}" in reference
    guide = (ROOT / "docs/how-to/set-up-an-npu.md").read_text()
    for command in install.install_commands(stack):
        assert command in guide
