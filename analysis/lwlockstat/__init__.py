"""Read lwlockstat captures and build their tables. docs/reports.md describes this API.

summary = lwlockstat.load("run.jsonl")
for row in lwlockstat.build_table("locks", summary).rows:
    print(row["lock"], row["wait_ms"])
"""

import os

from lwlockstat.errors import LwlockstatError, UsageError
from lwlockstat.render.data import table_records
from lwlockstat.render.formats import render_table
from lwlockstat.summary import ReportOptions, Summary, summarize
from lwlockstat.tables.model import Column, Mark, Row, Table
from lwlockstat.tables.registry import TABLES, build_table

__all__ = [
    "TABLES",
    "Column",
    "LwlockstatError",
    "Mark",
    "ReportOptions",
    "Row",
    "Summary",
    "Table",
    "UsageError",
    "build_table",
    "load",
    "render_table",
    "table_records",
]


def load(*paths: str | os.PathLike[str], options: ReportOptions | None = None) -> Summary:
    """Sum files and folders, in any format that `lwlockstat report` reads."""
    # Late, because the recorder imports this package and reads nothing.
    from lwlockstat.readers import read_sources

    return summarize(read_sources(paths), options)
