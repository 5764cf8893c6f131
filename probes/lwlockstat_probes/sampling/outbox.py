"""What the SQL sampler's thread has found and the recorder has not taken yet."""

import threading

from lwlockstat.capture.records import Gap, Notice, Record
from lwlockstat_probes import clock
from lwlockstat_probes.sampling.activity import ActivityTally, Poll

MAX_NOTICES = 50
_SILENT = "the server did not answer"


class Outbox:
    """Accounts for all the time since its start, as either Activity or a Gap.

    The thread may be stuck in a query for good, so gaps are also worked out when records are
    taken. The lock is never held across a call to the server.
    """

    def __init__(self, patience_s: float, gap_before_first_poll: bool) -> None:
        self._patience_s = patience_s
        self._gap_before_first_poll = gap_before_first_poll
        self._lock = threading.Lock()
        self._records: list[Record] = []
        self._warned: set[str] = set()
        # Time is accounted for up to `_covered`. There is a tally whenever polls are arriving.
        self._covered = self._answered = clock.now()
        self._tally: ActivityTally | None = None
        self._failure: str | None = None
        self._closed = False
        self.has_polled = False

    def put(self, record: Record) -> None:
        with self._lock:
            if not self._closed:
                self._records.append(record)

    def warn(self, message: str) -> None:
        """Each warning is given once."""
        if message not in self._warned and len(self._warned) < MAX_NOTICES:
            self._warned.add(message)
            self.put(Notice(clock.now(), message))

    def polled(self, poll: Poll) -> None:
        with self._lock:
            if self._closed:
                return
            now = clock.now()
            if self._is_down(now):
                self._end_gap(now)
            if self._tally is None:
                self._tally = ActivityTally(self._covered)
            self._tally.add(poll)
            self._answered, self._failure, self.has_polled = now, None, True

    def failed(self, reason: str) -> None:
        """A gap keeps its first reason: the later ones are failures to reconnect."""
        with self._lock:
            self._failure = self._failure or reason

    def take(self, *, close: bool = False) -> list[Record]:
        with self._lock:
            if not self._closed:
                now = clock.now()
                if self._is_down(now) or (close and not self.has_polled):
                    self._end_gap(now)
                else:
                    self._end_activity(now)
            self._closed = self._closed or close
            records, self._records = self._records, []
            return records

    def _is_down(self, now: float) -> bool:
        return self._failure is not None or now - self._answered > self._patience_s

    def _end_activity(self, end: float) -> None:
        if self._tally and (activity := self._tally.record(end)):
            self._records.append(activity)
            self._covered = end
        self._tally = None

    def _end_gap(self, now: float) -> None:
        self._end_activity(self._answered)
        if self.has_polled or self._gap_before_first_poll:
            seconds = round(now - self._covered, 6)
            self._records.append(Gap(self._covered, seconds, "sql", self._failure or _SILENT))
        self._covered = now
