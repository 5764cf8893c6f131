"""One value as people read it. Every format for people shares this."""

import re
from datetime import UTC, datetime

from lwlockstat.tables.model import NS_PER_MS, NS_PER_S, Column, Mark, Row, Table

ABSENT = "·"

# Control characters, line separators, and those that reorder or hide their neighbours.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff]"
)
_TIME_UNITS = (("ns", 1), ("µs", 1e3), ("ms", 1e6), ("s", 1e9))
_COUNT_UNITS = (("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12))


def printable(text: str) -> str:
    """The text with anything that a terminal would obey spelled out, such as `\\x1b`."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def three_digits(number: float) -> str:
    size = abs(number)
    if 0 < size < 0.1:
        return f"{number:.2g}" if size >= 0.0001 else f"{number:.0e}"
    return f"{number:,.{0 if size >= 99.95 or not size else 1 if size >= 9.995 else 2}f}"


def format_duration(ns: float) -> str:
    if not ns:
        return "0"
    if abs(ns) < 999.5:
        return f"{ns:.0f}ns" if abs(ns) >= 1 else "<1ns"
    for unit, size in _TIME_UNITS:
        if abs(ns) < 999.5 * size:
            return three_digits(ns / size) + unit
    seconds = ns / NS_PER_S
    return f"{seconds:.0f}s" if abs(seconds) < 9999.5 else three_digits(seconds / 3600) + "h"


def format_count(count: float) -> str:
    if abs(count) < 99_999.5:
        return f"{count:.0f}"
    for unit, size in _COUNT_UNITS:
        if abs(count) < 999.5 * size:
            return three_digits(count / size) + unit
    return f"{count:.2e}"


def format_instant(seconds: float, *, precise: bool = False) -> str:
    """In local time, or in ISO 8601 and UTC to the microsecond when `precise`."""
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
        if precise:
            return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
        return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
    except (ValueError, OverflowError, OSError):
        return repr(seconds)


def format_cell(column: Column, row: Row) -> str:
    """The value with its unit and mark. Text comes back printable, but not escaped for markup."""
    value = row[column.name]
    if value is None:
        return ABSENT if column.numeric else ""
    mark = row.marks.get(column.name)
    text = printable(value) if isinstance(value, str) else _format_number(column, value)
    return (mark.symbol if mark else "") + text


def legend(table: Table) -> str:
    """What the symbols in the table's shown columns mean; empty when it has none."""
    columns = table.shown_columns()
    used = {row.marks.get(column.name) for row in table.rows for column in columns}
    parts = [f"{mark.symbol} {mark.meaning}" for mark in Mark if mark in used]
    if any(column.numeric and row[column.name] is None for row in table.rows for column in columns):
        parts.append(f"{ABSENT} no value")
    return "   ".join(parts)


def _format_number(column: Column, value: float) -> str:
    if column.kind == "instant":
        return format_instant(value)
    if column.decimals is not None:
        return f"{value:.{column.decimals}f}" + ("%" if column.kind == "percent" else "")
    if column.kind == "duration":
        return format_duration(value * (NS_PER_S if column.unit == "s" else NS_PER_MS))
    if column.kind == "count":
        return format_count(value)
    if column.kind == "percent":
        return f"{value:.1f}%"
    if column.kind == "number":
        return f"{value:,}" if isinstance(value, int) else three_digits(value)
    return str(value)
