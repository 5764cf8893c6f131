"""Counting pg_stat_activity's wait events."""

from collections import Counter
from dataclasses import dataclass

from lwlockstat.capture.samples import Activity, WaitCount
from lwlockstat_probes.sampling.session import Session

# The view's own function: its joins to shared catalogs would take LockManager locks each time.
# A row that the role may not see has no backend type.
_POLL = """
SELECT backend_type IS NULL, wait_event_type, wait_event, count(*)
FROM pg_stat_get_activity(NULL) WHERE pid <> pg_backend_pid() GROUP BY 1, 2, 3
"""

Event = tuple[str | None, str | None]


@dataclass(frozen=True)
class Poll:
    waits: dict[Event, int]
    unknown: int

    @property
    def has_lock_waits(self) -> bool:
        return any(event_type == "Lock" for event_type, _ in self.waits)


def poll_activity(session: Session) -> Poll:
    rows = session.rows(_POLL)
    return Poll(
        waits={(kind, event): count for hidden, kind, event, count in rows if not hidden},
        unknown=sum(count for hidden, _, _, count in rows if hidden),
    )


class ActivityTally:
    """The polls that have not been handed out yet."""

    def __init__(self, start: float) -> None:
        self._start = start
        self._polls = 0
        self._unknown = 0
        self._waits: Counter[Event] = Counter()

    def add(self, poll: Poll) -> None:
        self._polls += 1
        self._unknown += poll.unknown
        self._waits.update(poll.waits)

    def record(self, end: float) -> Activity | None:
        if not self._polls:
            return None
        return Activity(
            start=self._start,
            seconds=round(end - self._start, 6),
            polls=self._polls,
            waits=[WaitCount(*event, samples) for event, samples in self._waits.most_common()],
            unknown=self._unknown,
        )
