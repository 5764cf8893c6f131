"""Turning the server's cumulative counters into changes over a span."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple


class Reading(NamedTuple):
    reset_at: Any
    values: tuple[Any, ...]


Readings = dict[Hashable, Reading]


def readings(rows: Iterable[tuple[Any, ...]]) -> Readings:
    """From rows of a key, the time of its last reset, and its counters."""
    return {key: Reading(reset_at, tuple(values)) for key, reset_at, *values in rows}


def changes(before: Readings | None, after: Readings | None) -> dict[Any, list[Any]] | None:
    """Each key's growth, or None if a reset took away some of what happened in between.

    A new key counts from zero. A counter that is None on either side has no change.
    """
    if before is None or after is None:
        return None
    result = {}
    for key, new in after.items():
        old = before.get(key) or Reading(new.reset_at, (0,) * len(new.values))
        # Before 15, a database gets its reset time when it is first used.
        first_use = old.reset_at is None and not any(old.values)
        if new.reset_at != old.reset_at and not first_use:
            return None
        growth = [
            None if earlier is None or later is None else later - earlier
            for earlier, later in zip(old.values, new.values, strict=True)
        ]
        if any(value is not None and value < 0 for value in growth):
            return None
        result[key] = growth
    return result
