import gzip
from datetime import datetime, timezone

import duckdb
import pytest

from gnn_ascend.data.tables import Column, TextFormat, read_table
from gnn_ascend.errors import InputError

COLUMNS = [Column("user"), Column("item"), Column("rating", "number")]
CLEAN = "user,item,rating\n007,Na,4.5\n张三,b c,0\n"
ROWS = [("007", "Na", 4.5), ("张三", "b c", 0)]


def read(path, content=None, columns=COLUMNS, **form):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    table = read_table(path, columns, TextFormat(**form))
    cells = [table.columns[column.role] for column in columns]
    return [tuple(x.name_of(row) if hasattr(x, "codes") else x[row] for x in cells) for row in range(len(table.lines))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "::"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("4.5", '"4,5"'),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", " , ").rstrip(),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        "Ratings, March\nExported today,,\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("4.5\n", "4.5\nuser,item,rating\n"),
        '"User ID" , "movieId" , "RATING"\n"007" , "Na" , "4.5"\n"张三" , "b c" , "0"\n',
        ',stars,note,item_id:token,user_id:token\n0,4.5,"two\nlines; a, b",Na,007\n1,0,,b c,张三\n',
        CLEAN.partition("\n")[2],
        "# exported today, by me, for you\n" + CLEAN.partition("\n")[2],
        CLEAN.replace("4.5\n", "4.5\n\ufeffuser,item,rating\n"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    assert read(tmp_path / "t.csv", text) == ROWS


def test_gzip_parquet_and_awkward_names(tmp_path):
    assert read(tmp_path / "t.csv.GZ", gzip.compress(CLEAN.encode())) == ROWS
    values = "VALUES ('007', 'Na', 4.5, 1), ('张三', 'b c', 0, 2)"
    duckdb.sql(f"""FROM ({values}) t(userId, item, rating, "x""; drop")""").write_parquet(str(tmp_path / "a.parquet"))
    (tmp_path / "it's 1.parquet").write_text("a pattern would match this one")
    assert read((tmp_path / "a.parquet").rename(tmp_path / "it's [1]*.parquet")) == ROWS


def test_columns_by_name_or_position(tmp_path):
    columns = [
        Column("user", heading_or_position="WHO"),
        Column("item", heading_or_position=0),
        Column("rating", "number", 2),
    ]
    assert read(tmp_path / "t", "what,who,n\nNa,007,4.5\nb c,张三,0\n", columns) == ROWS


def test_settings_settle_what_is_ambiguous(tmp_path):
    assert read(tmp_path / "t", CLEAN.encode("gb18030"), encoding="gb18030") == ROWS
    assert read(tmp_path / "t", "user;item;rating\na;b;1,234\n", decimal="comma") == [("a", "b", 1.234)]
    assert read(tmp_path / "t", 'user,item,rating\n"a,b,1\n', quoted=False) == [('"a', "b", 1)]


@pytest.mark.parametrize(
    "spelling",
    ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p",
     "%d/%m/%y %H:%M", "%d %b %Y %H:%M", "%B %d, %Y %H:%M", "%Y年%m月%d日 %H:%M", None],
)  # fmt: skip
def test_dates(tmp_path, spelling):
    moments = [
        datetime(2024, month, day, hour, 5, tzinfo=timezone.utc) for month, day, hour in ((2, 1, 9), (1, 25, 15))
    ]
    text = "user;time\n" + "".join(f"a;{x.strftime(spelling) if spelling else x.timestamp()}\n" for x in moments)
    assert read(tmp_path / "t", text, [Column("user"), Column("time", "time")]) == [
        ("a", x.timestamp()) for x in moments
    ]


def test_day_or_month_first(tmp_path):
    columns, text = [Column("user"), Column("time", "time")], "user,date\na,01/01/1970\nb,02/01/1970\n"
    with pytest.raises(InputError, match="line 3.*02/01/1970.*dataset.day_first"):
        read(tmp_path / "t", text, columns)
    assert [read(tmp_path / "t", text, columns, day_first=first)[1][1] / 86400 for first in (True, False)] == [1, 31]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("user,item,rating\n", "header but no rows"),
        (
            "user,thing,rating\na,b,1\n",
            "which column is the item; its columns are 'user', 'thing', 'rating'.*dataset.item",
        ),
        ("user,user_id,item,rating\na,a,b,1\n", "several columns could be the user.*dataset.user"),
        ("1,2,3,4\n5,6,7,8\n", "4 columns and no header.*dataset.user"),
        (CLEAN + "\na,b\n", "line 5: expected 3 cells, found 2"),
        (CLEAN + 'a,"b\nb",1\n' * 600 + "a,b,1,1\n", "line 1204: expected 3 cells, found 4"),
        ("u1,i9,\nu2,i1,3\nu3,i2,4\n", "line 1: the rating '' is not a number"),
        ("1,10\n2,10,3\n3,11,4\n", "line 1: expected 3 cells, found 2"),
        ("u1,i1,3\nuser,item,rating\nu2,i1,4\n", "line 1: this looks like data"),
        (CLEAN + "a, ,1\n", "line 4: the item is empty"),
        (CLEAN + "a,b,five\n", "line 4: the rating 'five' is not a number"),
        (CLEAN + "a,b,nan\n", "line 4: the rating 'nan' is not a number"),
        (CLEAN + 'a,"b,1\nc,d,2\n', "line 4: a quote"),
        ("user;item;rating\na;b;1,234\n", "line 2.*dataset.decimal"),
        (CLEAN.encode("gb18030"), "not text in UTF-8.*dataset.encoding"),
        (CLEAN + "a" * 2**21, "line 4: longer than the limit"),
        (CLEAN + "a" * 5000 + ",b,1", "line 4: the user is longer than the limit"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_bad_files(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv", content)


@pytest.mark.parametrize(("name", "message"), [("t.gz", "not a gzip"), ("t.parquet", "not a readable Parquet")])
def test_not_what_the_name_says(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / name, CLEAN)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match="is a folder"):
        read(tmp_path)


def test_first_rows_that_are_data_are_kept(tmp_path):
    by_position = [Column("user", heading_or_position=0), Column("item", heading_or_position=1)]
    assert len(read(tmp_path / "t", "alice,book\nbob,pen\nalice,pen\n", by_position)) == 3
    assert read(tmp_path / "t", "0,\n1,b\n", [Column("node"), Column("label", "text")]) == [("0", ""), ("1", "b")]


def test_plain_numbers_cannot_be_ordered_among_dates(tmp_path):
    with pytest.raises(InputError, match="line 3.*mixes plain numbers with dates"):
        read(tmp_path / "t", "time\n20240101\n2023-01-01\n", [Column("time", "time")])
