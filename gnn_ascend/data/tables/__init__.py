"""The one reader of users' tables: CSV, TSV, gzip and Parquet."""

from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.reader import Table, read_table

__all__ = ["Column", "Table", "TextFormat", "read_table"]
