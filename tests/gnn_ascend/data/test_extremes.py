import numpy as np
import pytest

from gnn_ascend.data.extremes import usual_period, usual_range, usual_weights

DAY = 86400
START = 1.7e9


def logs(random):
    even = random.uniform(0, 120, 5000)
    growing = 120 - random.exponential(10, 5000).clip(max=60)
    with_a_break = np.where(even > 110, even + 14, even)
    return [START + DAY * days for days in (even, even.round(), growing.round(), with_a_break, (even / 30).round())]


@pytest.mark.parametrize("seed", range(5))
def test_a_period_has_all_ordinary_rows_and_no_stray(seed):
    random = np.random.default_rng(seed)
    for times in logs(random):
        assert usual_period(lambda times=times: [times]) == (times.min(), times.max(), 0)
        strays = random.choice([-1, 0, 9.5e8, 4.07e9, START + 500 * DAY], random.integers(1, 100))
        blocks = np.array_split(random.permutation(np.append(times, strays)), 3)
        assert usual_period(lambda blocks=blocks: blocks) == (times.min(), times.max(), len(strays))


def test_a_long_tail_of_basket_numbers_has_no_strays():
    times = np.concatenate([np.arange(n) for n in np.random.default_rng(0).pareto(2, 3000).astype(int) * 5 + 5])
    assert usual_period(lambda: [times]) == (0, times.max(), 0)


@pytest.mark.parametrize("seed", range(5))
def test_a_range_has_all_ordinary_values_and_no_outlier(seed):
    random = np.random.default_rng(seed)
    for values in (random.normal(size=300), random.integers(1, 6, 300), random.random(300) < 0.3, np.ones(300)):
        outliers = random.choice([999999, -9999, 1e30], random.integers(1, 4))
        assert usual_range(np.append(values, outliers)) == (values.min(), values.max())


def test_a_rare_mark_and_rare_heavy_events_are_ordinary():
    assert usual_range(np.append(np.zeros(999), 1)) == (0, 1)
    assert usual_weights(np.append(np.ones(9950), np.full(50, 100))) == (0, 100)
    assert usual_weights(np.append(np.ones(9950), np.full(50, 1e6))) == (0, 1)
