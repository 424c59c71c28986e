"""The one reader of users' tables: CSV, TSV, gzip, Parquet, and tables in memory."""

from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import Table, read_table

__all__ = ["Column", "InMemory", "Table", "TextFormat", "read_table"]
