"""Read users' tables: CSV and other text, Parquet, JSON Lines, Matrix Market, and data frames in memory.

Arrow parses the files. The code here decides what they mean, in three steps:

1. `reader.open_rows` opens a table of any format as a `rows.RowSource`.
2. `columns.locate` finds the column of each role that the caller wants, such as "user", "item" or "time".
3. `cells` and `times` convert those columns to ids, numbers and seconds.

`read_table` does all three in memory. `scan.scan_table` does them for a table that is too long for memory.
"""

from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import Table, read_table

__all__ = ["Column", "InMemory", "Table", "TextFormat", "read_table"]
