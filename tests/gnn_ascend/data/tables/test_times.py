"""Columns of times, against Python's own datetime."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest

from gnn_ascend.data.schema import TimeSchema
from gnn_ascend.data.tables import TextFormat
from gnn_ascend.data.tables.rows import BadCell
from gnn_ascend.data.tables.times import read_times
from gnn_ascend.errors import InputError

MARCH_1 = 1709251200  # 2024-03-01 00:00 UTC
DAY = 86400


def read(cells, schema=None, **form):
    return read_times(pa.chunked_array([cells]), TextFormat(**form), schema or TimeSchema())


@pytest.mark.parametrize(
    "cell",
    [
        "Fri Mar 01 2024 09:00:00 GMT+0900 (Japan Standard Time)",
        "Thu Feb 29 2024 16:00:00 GMT-0800",
        "2/29/2024, 4:00:00\u202fPM GMT-8",
        "Fri, 01 Mar 2024 00:00:00 GMT",
        "Fri, 01 Mar 2024 05:30:00 +0530 (IST)",
        "[01/Mar/2024:01:00:00 +0100]",
        "Fri Mar 01 01:00:00 +0100 2024",
        "Fri Mar 1 01:00:00 2024 +0100",
        "Fri Mar  1 00:00:00 UTC 2024",
        "2024-03-01 09:00:00+09",
        "2024-03-01 09:00:00.0000000 +09:00",
        "2024-03-01 09:00:00 +0900 JST",
        "2024-03-01 00:00:00 UTC",
        "2024-03-01 05:30 UTC+5:30",
        "2024-03-01 05:30 GMT +05:30",
        "2024-03-01 05:30:00 GMT+530",
        "2024-02-29 21:00:00−03:00",
        "2024-03-01T09:00+09:00[Asia/Tokyo]",
        "01-MAR-24 09.00.00.000000 AM +09:00",
        "20240301T010000+0100",
        "20240301000000",
        "March 1st, 2024 at 12 am",
        "00:00 1 March 2024",
        "March 2024",
        "2024年3月1日",
    ],
)
def test_one_moment_as_browsers_servers_and_databases_spell_it(cell):
    assert read([cell])[0].tolist() == [MARCH_1]


@pytest.mark.parametrize(
    "format",
    ["%a %b %d %Y %H:%M:%S GMT%z", "%d.%m.%Y %H:%M:%S %z", "%m/%d/%y %I:%M:%S %p UTC%z", "%y-%m-%d %H:%M:%S%z"],
)
def test_random_moments_in_random_zones(format):
    random = np.random.default_rng(0)
    seconds = (MARCH_1 + random.integers(400 * DAY, size=200)).tolist()
    zones = [timezone(timedelta(minutes=15 * int(x))) for x in random.integers(-48, 56, 200)]
    cells = [datetime.fromtimestamp(time, zone).strftime(format) for time, zone in zip(seconds, zones, strict=True)]
    assert read(cells)[0].tolist() == read(cells, time_format=format)[0].tolist() == seconds


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("2024-03-01 09:00:00 CST", "as an offset"),
        ("2024-03-01 09:00:00 Asia/Tokyo", "as an offset"),
        ("2024-03-01 09:00:00 GMT+2500", "not a time"),
        ("2024-03-01 25:00", "not a time"),
        ("30.02.2024", "not a time"),
        ("10:30", "not a time"),
    ],
)
def test_what_is_no_single_moment_is_refused(cell, message):
    with pytest.raises(BadCell, match=message):
        read([cell])


@pytest.mark.parametrize("odd", ["0", "-1", "4070908800", "99999999999999"])
def test_most_rows_decide_the_unit(odd):
    stamps = [str(1000 * (MARCH_1 + k)) for k in range(20)]
    assert read([*stamps, odd])[0][:20].tolist() == list(range(MARCH_1, MARCH_1 + 20))
    serials = [str(45352 + k / 2) for k in range(20)]
    assert read([*serials, odd])[0][:20].tolist() == [MARCH_1 + k * DAY / 2 for k in range(20)]


@pytest.mark.parametrize("odd", ["0", "-1", "", "NULL", "19700101", "99991231"])
def test_dates_in_digits_stay_dates_beside_an_odd_cell(odd):
    times, _ = read([*(str(20240301 + k) for k in range(20)), odd])
    assert times[:20].tolist() == [MARCH_1 + k * DAY for k in range(20)]
    assert np.isnan(times[20]) == (len(odd) < 8)


@pytest.mark.parametrize(
    ("first", "settings", "later", "wanted"),
    [
        (["25/03/2024"], {}, "01/03/2024", MARCH_1),
        (["03/25/2024"], {}, "03/01/2024", MARCH_1),
        (["24/03/25", "24/04/02"], {}, "24/03/01", MARCH_1),
        (["45352", "45400"], {}, "100", (100 - 25569) * DAY),
        (["0", "1", "2"], {}, "45352", 45352),
        (["5", "200000000"], {"time_unit": "ms"}, str(MARCH_1), MARCH_1 / 1000),
        ([str(MARCH_1 + 5)], {"time_unit": "order"}, "20240301", 20240301),
    ],
)
def test_a_later_table_is_read_as_the_first_was(first, settings, later, wanted):
    assert read([later], read(first, **settings)[1], **settings)[0].tolist() == [wanted]


@pytest.mark.parametrize("later", ["2024-03-01", str(MARCH_1), str(MARCH_1 * 10**6), datetime(2024, 3, 1)])
@pytest.mark.parametrize(
    ("first", "settings"),
    [
        ("25/03/2024", {}),
        ("45352", {}),
        ("7", {}),
        ("7", {"time_unit": "days"}),
        (str(1000 * MARCH_1), {"time_unit": "ms"}),
        ("2024|085", {"time_format": "%Y|%j"}),
    ],
)
def test_times_with_one_meaning_read_whatever_came_first(first, settings, later):
    times, schema = read([later], read([first], **settings)[1], **settings)
    assert times.tolist() == [MARCH_1] and not schema.is_order


def test_a_later_table_in_the_other_order_is_refused_unless_the_user_says_so():
    _, schema = read(["25/03/2024"])
    with pytest.raises(BadCell, match="another order"):
        read(["03/25/2024"], schema)
    assert read(["03/01/2024"], schema, day_first=False)[0].tolist() == [MARCH_1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time_format": "%Q"}, "not a strptime format"),
        ({"time_format": "dd/MM/yyyy"}, "no field such as"),
        ({"time_unit": "weeks"}, "must be one of"),
        ({"time_unit": "s", "time_format": "%Y"}, "only one"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        read(["01/03/2024"], **settings)
