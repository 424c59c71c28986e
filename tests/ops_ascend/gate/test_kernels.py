"""The Ascend gate for kernels: arithmetic in the interpreter, then compilation of the launches that it made."""

import ast
import collections
import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

from ops_ascend.runtime import devices, npu
from ops_ascend.verify import parity
from tests.ops_ascend.gate.inputs import all_cases
from tests.support import ROOT, cold_python, need, need_simulator

pytestmark = pytest.mark.ascend
CASES = dict(all_cases())
# Scalar loops that stay, by kernel, each with its reason.
SCALAR_LOOPS = {}


@pytest.fixture(scope="module")
def interpreted(tmp_path_factory):
    need_simulator()
    report = tmp_path_factory.mktemp("gate") / "interpreted.json"
    cold_python("-m", "tests.ops_ascend.gate.interpret", report)
    return json.loads(report.read_text())


def compile_for_910b(launches, folder):
    environment = Path(os.environ.get("GNN_ASCEND_COMPILER", ROOT / ".venv-ascend"))
    compilers = sorted(environment.glob("**/bin/bishengir-compile"), key=lambda path: len(path.parts))
    compilers = [path for path in compilers if path.parent.parent.name == "ascendnpuir"]
    need(len(compilers) == 2, "the Ascend compilers are not set up; run `make test-ascend` on Linux")
    (folder / "launches.json").write_text(json.dumps(launches))
    replay = Path(__file__).with_name("replay.py")
    command = [environment / "bin/python", replay, folder / "launches.json", folder / "report.json", *compilers]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "report.json").read_text())


@pytest.fixture(scope="module")
def compiled(interpreted, tmp_path_factory):
    return compile_for_910b(interpreted["launches"], tmp_path_factory.mktemp("compiled"))


@pytest.mark.parametrize("name", CASES)
def test_interpreter_equals_reference(interpreted, name):
    assert interpreted["mismatches"][name] is None


@pytest.mark.parametrize("kind", ["npu", "cuda"])
def test_real_device_equals_reference(kind):
    try:
        device = devices.choose(kind)
    except npu.Unavailable:
        pytest.skip(f"there is no {kind} device here")
    extra = parity.cases(parity.hub_graph(300, 20_000), 100, torch.float64 if kind == "cuda" else torch.float32)
    cases = CASES | {case.name: case for case in extra}
    assert {name: problem for name, case in cases.items() if (problem := parity.mismatch(case, device))} == {}


def test_operators_use_only_what_torch_npu_has(interpreted):
    assert interpreted["fallbacks"] == {}


def test_every_launch_compiles(compiled):
    assert [(v["kernel"], v["constants"], v["errors"]) for v in compiled if v["errors"]] == []


def test_every_kernel_is_compiled(compiled):
    """Each function in kernels/ is launched, or is reached from one that is."""
    sources = [ast.parse(path.read_text()) for path in (ROOT / "ops_ascend/backends/ascend/kernels").glob("*.py")]
    functions = {node.name: node for source in sources for node in source.body if isinstance(node, ast.FunctionDef)}
    reached = [name for name in functions if name in {variant["kernel"] for variant in compiled}]
    for name in reached:
        called = {node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)}
        reached += sorted(called & set(functions) - set(reached))
    assert set(reached) == set(functions)


def test_sizes_and_seeds_compile_nothing_new(compiled):
    variants = collections.Counter(repr((v["kernel"], v["constants"], v["pointers"])) for v in compiled)
    assert [variant for variant, count in variants.items() if count > 1] == []


def test_no_kernel_has_a_hazard(compiled):
    assert [(v["kernel"], v["constants"], v["hazards"]) for v in compiled if v["hazards"]] == []


def test_scalar_loops_are_the_listed_ones(compiled):
    narrow = [v for v in compiled if "int64" not in str(v["pointers"][:1])]  # int64 indices need 2^31 edges
    assert {(v["kernel"], loop) for v in narrow for loop in v["scalar"]} == set(SCALAR_LOOPS)


def test_planted_faults_are_caught(tmp_path):
    expected = {
        "clean": [],
        "unsigned_shift": ["unsigned vector"],
        "vector_division": ["int32 vector division"],
        "scattered_mask": ["reads what it writes"],
        "reload": ["reads what it writes"],
        "atomic": ["reads what it writes", "atomic"],
        "scalar_loop": [],
    }
    launch = {"module": "gate.planted", "programs": 1, "args": [{"dtype": "int32", "misaligned": 0}] * 2}
    launches = [launch | {"kernel": name, "constants": {"LANES": 64}} for name in expected]
    overflow = launch | {"kernel": "clean", "constants": {"LANES": 2**17}}
    *variants, too_large = compile_for_910b([*launches, overflow], tmp_path)
    assert {v["kernel"]: v["hazards"] for v in variants} == expected
    assert variants[0]["errors"] == variants[0]["scalar"] == [] and variants[-1]["scalar"]
    for version in (True, False):
        assert any("overflow" in error and ("1.0.0" in error) == version for error in too_large["errors"])
