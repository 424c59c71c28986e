"""A run decides once how its log is written, and reads a refit, a history, a cut and a test file in the same way."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.data.own_events import OwnEvents
from gnn_ascend.data.source import Request
from gnn_ascend.errors import InputError
from gnn_ascend.models.signals.decay import HalfLife
from tests.trainer.shop import orders

LOG = orders(0).drop(columns="rating")
DATES = pd.Timestamp("2024-01-01") + pd.to_timedelta(LOG["time"], "D")
DAY_FIRST = LOG.assign(time=DATES.dt.strftime("%d/%m/%Y"))


def load(table, test=None, **settings):
    tables = {"path": table} if test is None else {"path": table, "test_path": test}
    return OwnEvents(**settings).load(Request("ranking", tables=tables))


def train(folder, table, *words):
    config = trainer.configure("dataset=interactions", "train.epochs=1", "model.dim=8", f"run_dir={folder}", *words)
    return trainer.train(config, {"path": table})


def refit_data(run, folder, table, *words):
    return trainer.load_run(
        trainer.refit(run, f"run_dir={folder}", *words, tables={"path": table})["run_dir"]
    ).folder.data()


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    table = DAY_FIRST.assign(date_of_birth="01/01/1990").rename(columns={"time": "InvoiceDate"})
    words = "model.recency=1", "model.recency_half_life=2days"
    return train(tmp_path_factory.mktemp("run"), table, *words)["run_dir"]


def test_a_history_is_read_with_the_day_first(dated):
    run = trainer.load_run(dated)
    rows = {"user": 999, "item": [3, 7]}
    wanted = run.recommend(history=rows | {"time": ["2024-04-03", "2024-03-04"]})
    assert_frame_equal(run.recommend(history=rows | {"InvoiceDate": ["03/04/2024", "04/03/2024"]}), wanted)
    assert not run.recommend(history=rows | {"time": ["2024-03-04", "2024-04-03"]}).equals(wanted)


def test_a_refit_a_cut_and_a_test_file_are_read_with_the_day_first(dated, tmp_path):
    ambiguous = LOG.assign(InvoiceDate=np.where(LOG["time"] < 50, "01/02/2024", "02/02/2024"))
    ambiguous = ambiguous.drop(columns="time")
    assert np.ptp(refit_data(dated, tmp_path, ambiguous).rows["train"]["times"]) == 86400
    assert np.array_equal(load(DAY_FIRST, cut="01/03/2024").test, load(DAY_FIRST, cut="2024-03-01").test)
    test = pd.DataFrame({"user": [1], "item": [999], "time": ["01/05/2024"]})
    assert load(DAY_FIRST, test).rows["test"]["times"].tolist() == [pd.Timestamp("2024-05-01").timestamp()]


def test_a_decimal_comma_holds_for_later_tables():
    table = LOG.assign(amount=np.where(LOG["time"] % 2, "1,5", "2"))
    test = pd.DataFrame({"user": [1], "item": [999], "amount": ["1,250"]})
    assert load(table, test, weight="amount").rows["test"]["weights"].tolist() == [1.25]


@pytest.mark.parametrize("heading", [None, "date_of_birth", "shipped_at"])
def test_a_refit_without_the_run_s_column_of_times_is_refused(dated, tmp_path, heading):
    table = DAY_FIRST.drop(columns="time") if heading is None else DAY_FIRST.rename(columns={"time": heading})
    with pytest.raises(InputError, match="read the time from a column 'InvoiceDate', which this table lacks"):
        refit_data(dated, tmp_path, table)


@pytest.mark.parametrize(
    "table", [DAY_FIRST[:400], DAY_FIRST.assign(user=LOG["user"] % 9), DAY_FIRST.assign(item=LOG["item"] % 9)]
)
def test_a_refit_on_under_half_the_rows_users_or_items_needs_force(dated, tmp_path, table):
    with pytest.raises(InputError, match="under half.*force=true"):
        refit_data(dated, tmp_path, table)
    assert len(refit_data(dated, tmp_path, table, "force=true").rows["train"]["pairs"]) == len(table)


def test_turnover_is_only_reported(dated, tmp_path, capsys):
    refit_data(dated, tmp_path, DAY_FIRST.assign(user=LOG["user"] + 1000), "warm=true")
    users = LOG["user"].nunique()
    assert f"Of its users, the data has lost {users} and gained {users}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("columns", "is_timed"),
    [
        ({"order_date": DATES}, True),
        ({"click_timestamp": 1.7e12 + 1e6 * LOG["time"], "watch_time": LOG["time"]}, True),
        ({"watch_time": LOG["time"], "release_date": DATES, "update": "x"}, False),
    ],
)
def test_a_column_of_times_is_known_by_its_heading_and_its_cells(columns, is_timed):
    assert load(LOG[["user", "item"]].assign(**columns)).has_column("times") == is_timed


def test_two_columns_of_times_must_be_told_apart():
    with pytest.raises(InputError, match="'order_date', 'ship_date'.*dataset.time"):
        load(LOG[["user", "item"]].assign(order_date=DATES, ship_date=DATES))


def test_times_that_are_an_order_are_counted_in_steps(tmp_path):
    train(tmp_path / "a", LOG, "model.trend=1")
    weights = trainer.load_run(tmp_path / "a").predictor.evaluator.signals().weights()
    assert {term.half_life.unit for signal in weights if signal.name == "trend" for term in weights[signal]} == {"step"}
    with pytest.raises(InputError, match="needs times with a unit.*dataset.time_unit"):
        train(tmp_path / "b", LOG, "model.trend=1", "model.trend_half_life=2days")
    in_days = train(tmp_path / "c", LOG, "model.trend=1", "model.trend_half_life=2days", "dataset.time_unit=days")
    assert in_days["test"] == train(tmp_path / "d", LOG, "model.trend=1", "model.trend_half_life=2steps")["test"]


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("5m", 300), ("5mins", 300), ("3s", 3), ("2 Days", 172800)]
)
def test_the_units_of_a_half_life(text, seconds):
    assert HalfLife.parse(text).length == seconds


def test_rows_with_no_user_or_no_time_are_skipped_and_counted(dated, capsys):
    gaps = pd.DataFrame({"user": [None, None, 1], "item": [3, 4, 5], "time": ["25/03/2024", "25/03/2024", None]})
    data = load(pd.concat([gaps, DAY_FIRST]))
    assert np.array_equal(data.train, load(DAY_FIRST).train)
    warnings = capsys.readouterr().err
    assert "the user is empty in 2 rows" in warnings and "the time is empty in 1 rows" in warnings
    assert trainer.load_run(dated).recommend(history=pd.concat([gaps, DAY_FIRST[:1]]))["user"].nunique() == 1


@pytest.mark.parametrize(
    ("shares", "tested"), [([20, 80], None), ([30, 52, 18], 0.18), ([95, 5], None), ([75, 25], 0.25)]
)
def test_ties_at_the_cut_keep_the_split_near_its_share_or_are_refused(shares, tested):
    table = pd.DataFrame(
        {"user": np.arange(1000) % 50, "item": range(1000), "time": np.arange(len(shares)).repeat(shares).repeat(10)}
    )
    if tested is None:
        with pytest.raises(InputError, match="share one time.*dataset.split"):
            load(table)
    else:
        assert len(load(table).test) == 1000 * tested


def test_an_empty_relation_and_its_meta_paths_are_left_out(tmp_path, capsys):
    (tmp_path / "genres.csv").touch()
    source = OwnEvents(
        relations={"item-genre": str(tmp_path / "genres.csv")}, metapaths=["item-genre-item", "user-item-user"]
    )
    data = source.load(Request("rating", tables={"path": orders(0)}))
    assert not data.relations and data.metapaths == [["user", "item", "user"]]
    assert "the relation item-genre is empty" in capsys.readouterr().err
