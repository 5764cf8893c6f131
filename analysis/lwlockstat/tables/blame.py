"""The blame table: waiting time by the process that held the lock."""

from lwlockstat.capture.causes import Holder
from lwlockstat.summary import ReportOptions, Summary
from lwlockstat.tables.cause_rows import WAIT_COLUMNS, cause_rows, explain_causes
from lwlockstat.tables.common import chosen_keys, with_group_columns
from lwlockstat.tables.model import Column, Table, Value

HOLDER_COLUMNS = (
    Column("holder_pid", "id", label="pid", group="holder"),
    Column("holder_type", label="type", group="holder"),
    Column("holder_phase", label="phase", group="holder"),
    Column("holder_query_id", "wide_id", label="query", group="holder"),
    Column("holder_wait_event", label="wait event", group="holder"),
)
_KEYS = ("lock", "holder_pid", "holder_type", "holder_phase", "holder_query_id")


def holder_values(holder: Holder | None) -> dict[str, Value]:
    if holder is None:
        return {}
    values = holder.pid, holder.backend_type, holder.phase, holder.query_id, holder.wait_event
    return {column.name: value for column, value in zip(HOLDER_COLUMNS, values, strict=True)}


def build(summary: Summary, options: ReportOptions) -> Table:
    keys = chosen_keys(options, _KEYS, ("holder_wait_event",))
    columns = Column("lock", key=True), *HOLDER_COLUMNS, *WAIT_COLUMNS, Column("query", panel=1)
    table = Table(
        "blame",
        "Waiting by holder",
        with_group_columns(options, columns),
        notes=["A wait goes to the process that woke it: the last holder, not always the longest."],
    )
    groups = summary.groups()
    for group in groups:
        table.rows += cause_rows(
            group, group.causes.blame, lambda cause: holder_values(cause.holder), keys, options
        )
    for row in table.rows:
        row.set("query", summary.names.query(row["holder_query_id"]))
    explain_causes(table, groups)
    return table
