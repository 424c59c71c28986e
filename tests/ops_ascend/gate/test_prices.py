"""The Ascend gate for kernels, third part: what they cost in the cycle model. Nothing here is timed."""

import contextlib
import json
import shutil

import numpy as np
import pytest
import torch

from tests.ops_ascend.gate import prices
from tests.ops_ascend.gate.chip import OTHER_CHIPS, Chip, compilers, unreached
from tests.ops_ascend.gate.cycles.linking import TOOLS
from tests.ops_ascend.gate.cycles.model import PEER_GUESSES
from tests.support import ROOT, need, need_data, need_simulator, python

pytestmark = pytest.mark.ascend
LIMITS = json.loads(prices.LIMITS.read_text())
FETCH_LATENCY, STORE_LATENCY = 351, 207
SLACK = 1.02  # for another release of LLVM 19


@pytest.fixture(scope="module")
def chip(compiled_folder):
    need(len(compilers()) == 2, "the Ascend compilers are not set up; run `make test-ascend` on Linux")
    need(all(map(shutil.which, TOOLS)), f"the cycle model needs {', '.join(TOOLS)}; run `make test-ascend`")
    with contextlib.closing(Chip(compiled_folder)) as chip:
        yield chip


@pytest.fixture(scope="module")
def priced(chip, compiled_folder, tmp_path_factory):
    need_simulator(), need_data("gowalla")
    report = tmp_path_factory.mktemp("gate") / "priced.json"
    python("-m", "tests.ops_ascend.gate.interpret", report, compiled_folder, "priced")
    return json.loads(report.read_text())


@pytest.mark.parametrize(("title", "work"), [(title, work) for title in LIMITS for work in LIMITS[title]])
def test_no_price_changes_unnoticed(priced, title, work):
    """After a change that is meant, `python -m tests.ops_ascend.gate.prices` stores the new ones."""
    for width, limits in LIMITS[title][work].items():
        np.testing.assert_allclose(priced["prices"][title][work][width], limits, SLACK - 1, 0.1, err_msg=width)


@pytest.mark.parametrize("graph", ["Gowalla", "Heavy hubs"])
@pytest.mark.parametrize(("work", "lead"), [("Sum", 1.25), ("Mean", 1.25), ("Weighted sum", 1.1), ("A hop", 1.1)])
def test_sums_lead_dgl_ascend_under_the_middle_guess(priced, graph, work, lead):
    found = priced["prices"][graph]
    for width, cycles in found[work].items():
        assert found[prices.PEER][width][prices.MIDDLE_PEER][prices.MIDDLE] / cycles[prices.MIDDLE] >= lead


def test_a_gowalla_run_builds_few_kernels(priced):
    assert 0 < priced["gowalla's kernels"] <= 8


@pytest.mark.parametrize("other_chip", OTHER_CHIPS)
def test_gowalla_s_kernels_are_lowered_for_other_chips(priced, other_chip):
    for kernel in priced["on other chips"][other_chip]:
        assert kernel["errors"] == []
        assert kernel["cores"] and "40" not in kernel["cores"]  # as the chip of the other tests has


def test_every_kernel_is_priced_and_compiles_at_its_full_size(priced):
    assert unreached({variant["kernel"] for variant in priced["variants"]}) == set()
    assert [v for v in priced["variants"] if v["errors"] or v["hazards"] or v["scalar"]] == []


def test_the_manual_has_these_prices():
    assert all(table in (ROOT / "docs/internals/cycle-model.md").read_text() for table in prices.tables(LIMITS))


def test_fetches_that_wait_for_each_other_cost_a_latency_each(chip):
    args = [torch.zeros(512, dtype=torch.int32) for _ in range(2)]
    together, chained = (chip.price("gate.planted", x, 1, args, {"LANES": 64}) for x in ("together", "in_a_chain"))
    assert (together > FETCH_LATENCY + STORE_LATENCY).all() and (chained - together > 3 * FETCH_LATENCY).all()


def test_the_peer_s_price_of_one_row_by_hand(chip):
    """Middle guesses, 100 edges of 256 bytes. The scalar unit is the slowest, with 60 + 100 * 10 + 100 * 12
    instructions of 2 cycles. The vector unit has run dry by the last add, which starts in 10, takes 2 and drains in 14.
    The store takes 10 before its latency."""
    cycles = chip.model.dgl_ascend_sum(np.array([100]), 64, 1, PEER_GUESSES["middle"])
    assert cycles[prices.MIDDLE] == 2 * 2260 + 10 + 2 + 14 + 10 + STORE_LATENCY
