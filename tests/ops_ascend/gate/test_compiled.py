"""The Ascend gate for kernels, second part: what Huawei's compilers make of every launch, and what that code does."""

import collections
import contextlib
import json
import re

import pytest
import torch

from tests.ops_ascend.gate.chip import Chip, compilers, unreached
from tests.ops_ascend.gate.inputs import cases_in_every_shape, cases_with_several_tasks
from tests.ops_ascend.gate.ir.executor import execute, global_memory
from tests.ops_ascend.gate.ir.memory import Fault
from tests.support import need, need_simulator, python

pytestmark = pytest.mark.ascend
# Scalar loops that stay, by kernel, each with its reason.
SCALAR_LOOPS = {}


@pytest.fixture(scope="module")
def chip(compiled_folder):
    need(len(compilers()) == 2, "the Ascend compilers are not set up; run `make test-ascend` on Linux")
    with contextlib.closing(Chip(compiled_folder)) as chip:
        yield chip


@pytest.fixture(scope="module")
def executed(chip, compiled_folder, tmp_path_factory):
    need_simulator()
    report = tmp_path_factory.mktemp("gate") / "compiled.json"
    python("-m", "tests.ops_ascend.gate.interpret", report, compiled_folder, "compiled")
    return json.loads(report.read_text())


@pytest.fixture(scope="module")
def compiled(executed):
    return executed["variants"]


@pytest.mark.parametrize("name", [name for name, _, _ in (*cases_in_every_shape(), *cases_with_several_tasks())])
def test_compiled_code_equals_reference_within_its_buffers_and_with_no_race(executed, name):
    assert executed["problems"][name] is None


def test_every_program_of_a_reduction_had_several_tasks(executed):
    reductions = [name for name, _, _ in cases_with_several_tasks() if name.startswith(("gspmm", "propagate"))]
    assert min(executed["tasks"][name] for name in reductions) >= 2


def test_the_direct_call_gives_the_launcher_what_the_jit_does(compiled):
    assert all(variant["direct call is the same"] for variant in compiled)


def test_operators_use_only_what_torch_npu_has(executed):
    assert executed["fallbacks"] == executed["wasteful"] == {}
    assert set(executed["on_ai_cpu"]) == {"searchsorted"}  # in `edge_ids`, which no model calls


def test_every_launch_compiles(compiled):
    assert [(v["kernel"], v["constants"], v["errors"]) for v in compiled if v["errors"]] == []


def test_every_kernel_is_compiled(compiled):
    assert unreached({variant["kernel"] for variant in compiled}) == set()


def test_sizes_and_seeds_compile_nothing_new(compiled):
    variants = collections.Counter(repr((v["kernel"], v["constants"], v["pointers"])) for v in compiled)
    assert [variant for variant, count in variants.items() if count > 1] == []


def test_no_kernel_has_a_hazard(compiled):
    assert [(v["kernel"], v["constants"], v["hazards"]) for v in compiled if v["hazards"]] == []


def test_scalar_loops_are_the_listed_ones(compiled):
    narrow = [
        v for v in compiled if "int64" not in str(v["pointers"]) or "reduce" not in v["kernel"]
    ]  # int64 indices need 2^31 edges
    assert {(v["kernel"], loop) for v in narrow for loop in v["scalar"]} == set(SCALAR_LOOPS)


def test_planted_faults_are_caught(chip):
    expected = {
        "clean": [],
        "unsigned_shift": ["unsigned vector"],
        "vector_division": ["int32 vector division"],
        "scattered_mask": ["reads what it writes"],
        "reload": ["reads what it writes"],
        "atomic": ["reads what it writes", "atomic"],
        "scalar_loop": [],
    }
    ids = [torch.zeros(128, dtype=torch.int32)] * 2
    variants = [chip.compile("gate.planted", name, ids, {"LANES": 64}) for name in expected]
    too_large = chip.compile("gate.planted", "clean", ids, {"LANES": 2**17})
    assert [v["hazards"] for v in variants] == list(expected.values())
    assert variants[0]["errors"] == variants[0]["scalar"] == [] and variants[-1]["scalar"]
    for version in (True, False):
        assert any("overflow" in error and ("1.0.0" in error) == version for error in too_large["errors"])


def test_a_mask_that_the_compiler_drops_is_seen(chip):
    ids, out = torch.tensor([0, 1, 2, 3] * 2, dtype=torch.int32), torch.empty(8, 64)
    chip.run("gate.planted", "masked_gather", 1, [ids, torch.ones(4 * 50 + 14), out], {"WIDTH": 50, "LANES": 64})
    with pytest.raises(Fault, match="elements 150 to 213 of a buffer of 200"):
        chip.run("gate.planted", "masked_gather", 1, [ids, torch.ones(4 * 50), out], {"WIDTH": 50, "LANES": 64})


def test_a_wrong_instruction_gives_wrong_values(chip):
    x, out = torch.full((64,), -8, dtype=torch.int32), torch.zeros(64, dtype=torch.int32)
    text = chip.compile("gate.planted", "clean", [x, out], {"LANES": 64})["ir"]
    for code, wanted in ((text, -16), (text.replace("vmul", "vadd"), -6)):
        execute(code, 1, [global_memory(y.numpy(), "i32") for y in (x, out)])
        assert out.tolist() == [wanted] * 64


@pytest.mark.parametrize(("copies", "message"), [(0, "never sets"), (2, "leaves a flag set")])
def test_flags_must_balance(chip, copies, message):
    x = torch.zeros(64, dtype=torch.int32)
    text = chip.compile("gate.planted", "clean", [x, x], {"LANES": 64})["ir"]
    with pytest.raises(Fault, match=message):
        execute(
            re.sub(r".*set_flag.*\n", lambda line: line[0] * copies, text), 1, [global_memory(x.numpy(), "i32")] * 2
        )


def test_a_race_that_needs_a_second_task_is_seen(chip):
    """Without the flags from the stores, a task's result may be overwritten before it has left."""
    x, out = torch.arange(256, dtype=torch.int32), torch.zeros(256, dtype=torch.int32)
    text = chip.compile("gate.planted", "tasks_in_turn", [x, out, 4], {"LANES": 64})["ir"]
    racing = re.sub(r".*_flag\[<PIPE_MTE3>, .*\n", "", text)

    def run(code, tasks):
        execute(code, 1, [global_memory(x.numpy(), "i32"), global_memory(out.numpy(), "i32"), tasks])

    run(text, 4)
    assert out.tolist() == (2 * x).tolist()
    run(racing, 1)
    with pytest.raises(Fault, match="a race"):
        run(racing, 4)


@pytest.mark.parametrize("pipes", ["<PIPE_MTE2>, <PIPE_V>", "<PIPE_V>, <PIPE_MTE3>"])
def test_a_read_that_does_not_wait_for_its_value_is_seen(chip, pipes):
    x = torch.zeros(64, dtype=torch.int32)
    lines = chip.compile("gate.planted", "clean", [x, x], {"LANES": 64})["ir"].splitlines()
    with pytest.raises(Fault, match="a race: .* reads"):
        execute("\n".join(line for line in lines if pipes not in line), 1, [global_memory(x.numpy(), "i32")] * 2)
