"""The instances table: waiting time by partition, page or table."""

from lwlockstat.capture.causes import InstanceRow
from lwlockstat.summary import Group, ReportOptions, Run, Summary
from lwlockstat.summary.names import Names
from lwlockstat.tables.cause_rows import WAIT_COLUMNS, cause_rows, explain_causes
from lwlockstat.tables.common import chosen_keys, with_group_columns
from lwlockstat.tables.model import Column, Table, Value

_COLUMNS = (
    Column("lock", key=True),
    Column("instance", key=True),
    Column("relation", key=True),
    Column("fork"),
    Column("block", "id"),
    *WAIT_COLUMNS,
    Column("database", panel=1),
    Column("relation_kind", label="kind", audience="data"),
    Column("table", panel=1),
    Column("indexes", "count", panel=1),
    Column("partitions", "count", panel=1),
    Column("fast_path_limit", "count", label="fast-path limit", panel=1),
)
_KEYS = ("lock", "instance", "relation", "block")
# What goes with a key, so that two relations of the same name stay apart.
_IMPLIED = {
    "relation": ("database", "relation_kind", "table", "indexes", "partitions"),
    "block": ("fork",),
}
_SLOTS_PER_GROUP = 16
_MAX_GROUPS = 1024


def fast_path_limit(run: Run) -> int | None:
    """How many relation locks a backend can take without the shared lock table."""
    major = run.header.server.major if run.header.server else None
    if major is None or major < 18:
        return None if major is None else _SLOTS_PER_GROUP
    setting = run.setting("max_locks_per_transaction") or ""
    if not setting.isdecimal():
        return None
    # From 18, FastPathLockGroupsPerBackend is the least power of two that gives that many slots.
    groups = 1
    while groups < _MAX_GROUPS and groups * _SLOTS_PER_GROUP < int(setting):
        groups *= 2
    return groups * _SLOTS_PER_GROUP


def build(summary: Summary, options: ReportOptions) -> Table:
    keys = chosen_keys(options, _KEYS, ("database",))
    keys = tuple(dict.fromkeys(name for key in keys for name in (key, *_IMPLIED.get(key, ()))))
    table = Table("instances", "Waiting by lock instance", with_group_columns(options, _COLUMNS))
    names, groups = summary.names, summary.groups()
    for group in groups:
        causes = group.causes.instances
        rows = cause_rows(group, causes, lambda cause: _describe(cause, names), keys, options)
        limit = _one_limit(group)
        for row in rows:
            if row["lock"] == "LockManager" and row["relation"]:
                row.set("fast_path_limit", limit)
        table.rows += rows
        if any(c.relation and c.relation not in names.relations for c in causes):
            table.notes = ["Relations get their names from a recording with --connect or --dsn."]
    explain_causes(table, groups)
    return table


def _describe(cause: InstanceRow, names: Names) -> dict[str, Value]:
    values: dict[str, Value] = {
        "instance": cause.instance,
        "fork": cause.fork,
        "block": cause.block,
    }
    if ref := cause.relation:
        values["relation"] = names.relation(ref)
        # Shared catalogs belong to no database.
        values["database"] = names.databases.get(ref.database, str(ref.database or "")) or None
        if known := names.relations.get(ref):
            values.update(relation_kind=known.kind, table=known.table)
            values.update(indexes=known.indexes, partitions=known.partitions)
    return values


def _one_limit(group: Group) -> int | None:
    limits = {fast_path_limit(run) for run in group.runs}
    return limits.pop() if len(limits) == 1 else None
