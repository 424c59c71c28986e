"""The one reader of users' tables: Arrow parses and encodes them; the code here decides what they mean."""

from gnn_ascend.data.tables.columns import Column, TextFormat
from gnn_ascend.data.tables.memory import InMemory
from gnn_ascend.data.tables.reader import Table, read_table

__all__ = ["Column", "InMemory", "Table", "TextFormat", "read_table"]
