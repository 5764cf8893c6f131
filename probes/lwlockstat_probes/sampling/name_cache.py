"""A bounded memory of which IDs need names, and of the names found."""

import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

# Names and index counts change, and a statement gets its entry only when it first ends.
REFRESH_S = 600.0
RETRY_S = 30.0


@dataclass
class _Entry(Generic[Value]):
    value: Value | None = None
    wanted: bool = True
    fresh_until: float = 0.0


class NameCache(Generic[Key, Value]):
    """Forgets the least recently seen IDs first. The caller does the locking."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._entries: dict[Key, _Entry[Value]] = {}

    def see(self, key: Key) -> None:
        entry = self._entries.pop(key, None) or _Entry()
        entry.wanted = entry.wanted or time.monotonic() >= entry.fresh_until
        self._entries[key] = entry
        if len(self._entries) > self._limit:
            del self._entries[next(iter(self._entries))]

    def wanted(self, *, retry_missing: bool = False) -> list[Key]:
        return [
            key
            for key, entry in self._entries.items()
            if entry.wanted or (retry_missing and entry.value is None)
        ]

    def settle(self, asked: Iterable[Key], found: dict[Key, Value]) -> dict[Key, Value]:
        """Store a look-up's answers and return the news. A dropped object keeps its name."""
        news = {}
        for key in asked:
            if (entry := self._entries.get(key)) is None:
                continue
            if key in found and found[key] != entry.value:
                news[key] = entry.value = found[key]
            entry.wanted = False
            entry.fresh_until = time.monotonic() + (RETRY_S if entry.value is None else REFRESH_S)
        return news

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(key)
        return entry.value if entry else None

    def known(self) -> dict[Key, Value]:
        return {key: entry.value for key, entry in self._entries.items() if entry.value is not None}
