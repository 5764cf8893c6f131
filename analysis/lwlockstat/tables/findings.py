"""The findings table: what costs the most time, the evidence, and the remedy."""

from lwlockstat.findings.judge import judge
from lwlockstat.summary import ReportOptions, Summary
from lwlockstat.tables.common import chosen_keys, with_group_columns
from lwlockstat.tables.model import Column, Row, Table

_COLUMNS = (
    Column("lock", key=True),
    Column("evidence"),
    Column("advice", label="What to do"),
    # The rule's name, for scripts.
    Column("cause", audience="data"),
    # Of the stall that it is about; empty for the capture as a whole.
    Column("start", "instant", audience="data"),
)


def build(summary: Summary, options: ReportOptions) -> Table:
    chosen_keys(options, ())
    columns = with_group_columns(options, _COLUMNS)
    table = Table("findings", "Findings", columns, text_rows=None if options.splits else 5)
    table.prose = True
    table.empty = "The input has no waits to judge."
    for group in summary.groups() if options.splits else [summary.overall()]:
        for finding in judge(summary, group):
            values = {column.name: getattr(finding, column.name) for column in _COLUMNS}
            table.rows.append(Row({**group.key, **values}))
    return table
