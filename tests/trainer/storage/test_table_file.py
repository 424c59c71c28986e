import csv
import gzip

import pyarrow as pa
import pytest

from trainer.storage.table_file import write_table


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz"])
def test_only_text_is_escaped_and_floats_come_back_exactly(tmp_path, name):
    ids, scores = ["=1+1", "-5", "-a", "a;=1+1", 'x"\r\n\ty', "007"], [-1.29e-06, -3, None, 1 / 3, 1e30, 0]
    table = pa.table({"id": ids, "score": pa.array(scores, pa.float32()), "rank": [-1] * 6})
    assert write_table(tmp_path / name, table.schema, [table[:3], table[3:]]) == 6
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "rt", newline="") as file:
        text = file.read()
        file.seek(0)
        _, *rows = csv.reader(file, delimiter="\t" if "tsv" in name else ",")
    assert [row[0] for row in rows] == ["'=1+1", "-5", "'-a", *ids[3:]] and '"a;=1+1"' in text
    assert pa.array([float(row[1]) if row[1] else None for row in rows], pa.float32()) == table["score"].chunk(0)
    assert {row[2] for row in rows} == {"-1"}


def test_a_file_keeps_its_mode_and_a_link_stays_one(tmp_path):
    real, link, table = tmp_path / "real.csv", tmp_path / "link.csv", pa.table({"id": ["a;=1+1"]})
    real.touch(0o600), link.symlink_to(real)
    write_table(link, table.schema, [table])
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600 and real.read_text() == 'id\n"a;=1+1"\n'
