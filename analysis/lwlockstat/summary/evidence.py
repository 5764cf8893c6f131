"""Single records worth keeping whole, because a short episode vanishes in a long sum."""

from collections import deque
from typing import NamedTuple

from lwlockstat.capture.causes import Pileup, RelationRef
from lwlockstat.capture.interval import Interval
from lwlockstat.capture.samples import Catalog, RelationName, ServerStats
from lwlockstat.capture.snapshot import Snapshot
from lwlockstat.summary.largest import Largest

KEPT_PILEUPS = 20_000
KEPT_INTERVALS = 64
KEPT_BLOCKED_STATS = 200
KEPT_SNAPSHOTS = 8


class Look(NamedTuple):
    pileup: Pileup
    # Seconds between the collector's looks.
    look_seconds: float | None


class Evidence:
    def __init__(self) -> None:
        # Those with the most waiters times the oldest's age.
        self.pileups: Largest[Look] = Largest(KEPT_PILEUPS)
        # Those with the most waiting, finished or not. A new Summary can judge one on its own.
        self.worst_intervals: Largest[Interval] = Largest(KEPT_INTERVALS)
        # Those with the most sessions behind heavyweight locks.
        self.blocked_stats: Largest[ServerStats] = Largest(KEPT_BLOCKED_STATS)
        self.last_stats: ServerStats | None = None
        self.snapshots: deque[Snapshot] = deque(maxlen=KEPT_SNAPSHOTS)

    def add_interval(self, interval: Interval, wait_ns: float) -> None:
        unfinished_ns = sum(gauge.waiters * gauge.oldest_ns for gauge in interval.waiting)
        self.worst_intervals.add(wait_ns + unfinished_ns, interval)
        if (causes := interval.causes) is not None:
            pileups = self.pileups
            for pileup in causes.pileups:
                if (weight := pileup.waiters * (pileup.oldest_ns + 1)) > pileups.floor:
                    pileups.add(weight, Look(pileup, causes.look_seconds))

    def add_stats(self, stats: ServerStats) -> None:
        self.last_stats = stats
        if stats.blockers:
            self.blocked_stats.add(sum(blocker.waiters for blocker in stats.blockers), stats)


class Names:
    """Every Catalog record, the later over the earlier."""

    def __init__(self) -> None:
        self.relations: dict[RelationRef, RelationName] = {}
        self.databases: dict[int, str] = {}
        self.users: dict[int, str] = {}
        self.queries: dict[int, str] = {}

    def add(self, catalog: Catalog) -> None:
        self.relations.update((relation.ref, relation) for relation in catalog.relations)
        self.databases.update(catalog.databases)
        self.users.update(catalog.users)
        self.queries.update(catalog.queries)
