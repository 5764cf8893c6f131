"""The lock table's columns, and how they are laid out for people."""

from dataclasses import replace

from lwlockstat.tables.common import spread_columns, timing_columns
from lwlockstat.tables.model import Column

# The order of the groups of columns in text.
_WAIT, _NOW, _HOLD, _ACQUIRE, _NOWAIT, _RELEASE, _ERROR, _SPREADS = range(8)
_STUDY_MEASURES = ("hold", "acquire", "wait", "acquire_nowait")
_STUDY_DECIMALS = {"count": 0, "ms": 0, "avg_ms": 3}


def lock_columns(*, coded: bool, every_call: bool, waiting: bool) -> list[Column]:
    """`coded` joins mode and phase for people. `every_call` is for data of the full level."""
    nowait_count, *nowait_times = timing_columns("acquire_nowait", "without wait", _NOWAIT)
    now = [
        Column("waiting_now", "count", label="now", group="waiting", panel=_NOW),
        Column("oldest_wait_ms", "duration", "ms", "oldest", "waiting", panel=_NOW),
    ]
    return [
        Column("lock", key=True),
        Column("lock_id", "id", label="id", key=True, audience="data"),
        Column("mode", key=True, audience="data" if coded else "all"),
        Column("phase", key=True, audience="data" if coded else "all"),
        Column("code", key=True, audience="people"),
        *timing_columns("hold", "hold", _HOLD),
        *timing_columns("acquire", "acquire", _ACQUIRE),
        *timing_columns("wait", "wait", _WAIT),
        replace(nowait_count, audience="data"),
        *nowait_times,
        *timing_columns("release", "release", _RELEASE),
        Column("failed_count", "count", label="failed", group="calls", panel=_ERROR),
        *(now if waiting else [replace(column, audience="data") for column in now]),
        *spread_columns("wait", "wait", _SPREADS if every_call else _WAIT),
        *spread_columns("hold", "hold", _SPREADS + 1),
        *spread_columns("acquire", "acquire", _SPREADS + 2),
        *spread_columns("release", "release", _RELEASE),
        Column("acquire_nowait_raw_ms", "duration", "ms", "raw", audience="data"),
        Column("hold_error_ms", "duration", "ms", "±", "hold", panel=_HOLD),
        Column("hold_cpu_ms", "duration", "ms", "on CPU", "hold", panel=_HOLD),
        Column("hold_blocked_ms", "duration", "ms", "asleep", "hold", panel=_HOLD),
        Column("hold_runqueue_ms", "duration", "ms", "queued", "hold", panel=_HOLD),
        Column("error_percent", "percent", label="±", group="error", panel=_ERROR),
        Column("wait_per_s", "number", label="waiters", audience="data"),
        Column("flag", panel=_NOWAIT),
    ]


def study_layout(columns: list[Column]) -> list[Column]:
    """For people, only the 2008 study's four groups, in milliseconds."""
    shown = {
        f"{measure}_{figure}": (figure, decimals)
        for measure in _STUDY_MEASURES
        for figure, decimals in _STUDY_DECIMALS.items()
    }
    result = []
    for column in columns:
        if column.name in shown:
            figure, decimals = shown[column.name]
            label = figure.replace("_", " ")
            column = replace(column, audience="all", panel=0, label=label, decimals=decimals)
        elif column.name == "lock_id":
            column = replace(column, audience="all")
        elif not column.key and column.name not in ("flag", "waiting_now", "oldest_wait_ms"):
            column = replace(column, audience="data")
        result.append(column)
    return result
