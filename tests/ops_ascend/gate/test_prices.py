"""The Ascend gate for kernels, third part: what they cost in the cycle model. Nothing here is timed."""

import contextlib
import json
import shutil

import numpy as np
import pytest
import torch

from tests.ops_ascend.gate import prices
from tests.ops_ascend.gate.chip import Chip, compilers, unreached
from tests.ops_ascend.gate.cycles.linking import TOOLS
from tests.ops_ascend.gate.cycles.model import GUESSES
from tests.support import ROOT, cold_python, need, need_data, need_simulator

pytestmark = pytest.mark.ascend
LIMITS = json.loads(prices.LIMITS.read_text())
SLACK = 1.02  # for another release of LLVM 19


@pytest.fixture(scope="module")
def chip():
    need(len(compilers()) == 2, "the Ascend compilers are not set up; run `make test-ascend` on Linux")
    need(all(map(shutil.which, TOOLS)), f"the cycle model needs {', '.join(TOOLS)}; run `make test-ascend`")
    with contextlib.closing(Chip()) as chip:
        yield chip


@pytest.fixture(scope="module")
def priced(chip, tmp_path_factory):
    need_simulator(), need_data("gowalla")
    report = tmp_path_factory.mktemp("gate") / "priced.json"
    cold_python("-m", "tests.ops_ascend.gate.interpret", report, "priced")
    return json.loads(report.read_text())


@pytest.mark.parametrize(("title", "work"), [(title, work) for title in LIMITS for work in LIMITS[title]])
def test_no_price_changes_unnoticed(priced, title, work):
    """After a change that is meant, `python -m tests.ops_ascend.gate.prices` stores the new ones."""
    for width, limits in LIMITS[title][work].items():
        np.testing.assert_allclose(priced["prices"][title][work][width], limits, SLACK - 1, 0.1, err_msg=width)


@pytest.mark.parametrize("graph", ["Gowalla", "Heavy hubs"])
@pytest.mark.parametrize(("work", "lead"), [("Sum", 1.25), ("Mean", 1.25), ("Weighted sum", 1.1), ("A hop", 1.1)])
def test_sums_lead_dgl_ascend_under_the_middle_guess(priced, graph, work, lead):
    found, middle = priced["prices"][graph], list(GUESSES).index("middle")
    assert min(found[prices.PEER][w][middle] / found[work][w][middle] for w in found[work]) >= lead


def test_every_kernel_is_priced_and_compiles_at_its_full_size(priced):
    assert unreached({variant["kernel"] for variant in priced["variants"]}) == set()
    assert [v for v in priced["variants"] if v["errors"] or v["hazards"] or v["scalar"]] == []


def test_the_manual_has_these_prices():
    assert all(table in (ROOT / "docs/internals/cycle-model.md").read_text() for table in prices.tables(LIMITS))


def test_fetches_that_wait_for_each_other_cost_a_latency_each(chip):
    args = [torch.zeros(512, dtype=torch.int32) for _ in range(2)]
    together, chained = (chip.price("gate.planted", x, 1, args, {"LANES": 64}) for x in ("together", "in_a_chain"))
    latencies = np.array([latency for _, latency, _ in GUESSES.values()])
    assert (together > 2 * latencies).all() and (chained - together > 3 * latencies).all()


def test_the_peer_s_price_of_one_row_by_hand(chip):
    """Middle guess, 100 edges of 256 bytes. The scalar unit takes 60 + 100 * 10 + 100 * 12 cycles, and is the slowest.
    The last add then takes 2 and drains in 14, and the store takes 10 and lands after 250."""
    assert chip.model.dgl_ascend_sum(np.array([100]), 64, 1)[1] == 2260 + 2 + 14 + 10 + 250
