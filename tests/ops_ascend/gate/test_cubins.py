"""The gate for NVIDIA GPUs: every variant of every kernel compiles to a cubin. Nothing here runs one."""

import importlib.util
import json

import pytest

from tests.ops_ascend.gate.chip import unreached
from tests.ops_ascend.gate.cubins import ARCHITECTURES, VARIANTS
from tests.support import need, python

pytestmark = [pytest.mark.ascend, pytest.mark.parametrize("target", [f"sm_{number}" for number in ARCHITECTURES])]


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    need(importlib.util.find_spec("triton"), "Triton is not installed")
    report = tmp_path_factory.mktemp("gate") / "cubins.json"
    python("-m", "tests.ops_ascend.gate.cubins", report)
    return json.loads(report.read_text())


def all_of(by_variant):
    return [cubin for some in by_variant.values() for cubin in some]


def test_every_variant_and_every_kernel_compiles(cubins, target):
    for family, variants in VARIANTS.items():
        for variant in variants:
            assert {cubin["target"].removesuffix("a") for cubin in cubins[target][f"{family}: {variant}"]} == {target}
    assert unreached({cubin["kernel"] for cubin in all_of(cubins[target])}) == set()


def test_no_kernel_spills_more_than_a_few_registers(cubins, target):
    assert [cubin for cubin in all_of(cubins[target]) if cubin["spilled bytes"] > 32] == []


def test_the_direct_call_gives_the_launcher_what_the_jit_does(cubins, target):
    """Upstream Triton passes the constants to its launcher, as triton-ascend 3.6 does, and 3.2 does not."""
    assert all(cubin["direct call is the same"] for cubin in all_of(cubins[target]))
