"""The slice plan, carried out in NumPy as the kernel would."""

import numpy as np
import pytest
import torch

from ops_ascend.backends import slice_plan as plan

CPU = torch.device("cpu")
DEGREES = {
    "even": lambda random: random.integers(20, 24, 3000),
    "a long tail": lambda random: (3 * random.pareto(1.1, 3000)).astype(int).clip(max=20_000),
    "a star": lambda random: np.array([0, 40_000, 0]),
    "nearly all empty": lambda random: np.bincount(random.integers(5000, size=70), minlength=5000) * 60,
    "one edge": lambda random: np.array([1]),
}


@pytest.mark.parametrize("kind", DEGREES)
@pytest.mark.parametrize(("seed", "tile", "cores"), [(0, 128, 40), (1, 16, 3), (2, 32, 256)])
def test_following_a_plan_sums_each_row(kind, seed, tile, cores):
    random = np.random.default_rng(seed)
    indptr = np.append(0, DEGREES[kind](random).cumsum())
    values = random.integers(1, 2**30, indptr[-1])
    partials = np.empty(0, int)
    for level in plan.make_plan(indptr, cores):
        positions = level.positions(CPU, torch.int32).numpy()
        tile_rows = np.arange(min(tile, level.height))
        by_slot = values[positions] if level.sources is None else partials[level.sources[positions]]
        bounds, tasks = level.schedule(len(tile_rows), cores, CPU)
        assert bounds[0] == 0 and bounds[-1] == len(tasks) and len(bounds) <= cores + 1 and (bounds.diff() > 0).all()
        out = np.zeros(level.lengths.size, int)
        for first_row, first_slot, full_steps, steps in tasks.tolist():
            rows = first_row + tile_rows
            step = np.arange(steps)[:, None]
            has_entry = (step < full_steps) | (step < level.lengths.ravel()[rows])
            out[rows] += (by_slot[first_slot + step * level.height + tile_rows] * has_entry).sum(0)
        partials = np.append(partials, out)
    row_sums = np.diff(np.append(0, values.cumsum())[indptr])
    assert out[: len(indptr) - 1].tolist() == row_sums.tolist()


def test_no_core_waits_for_a_hub():
    degrees = np.append(np.random.default_rng(0).integers(5, 30, 50_000), 300_000)
    first_level, *_ = plan.make_plan(np.append(0, degrees.cumsum()), 40)
    bounds, tasks = first_level.schedule(plan.HEIGHT, 40, CPU)
    slots_per_core = plan.HEIGHT * np.add.reduceat(tasks[:, 3].numpy(), bounds[:-1].numpy())
    assert slots_per_core.max() < 1.1 * degrees.sum() / 40


def test_even_rows_take_one_launch():
    assert len(plan.make_plan(np.arange(0, 3_000_000, 30), 40)) == 1
