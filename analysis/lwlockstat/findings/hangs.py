"""A server that was already stuck when tracing began, or still was when it ended."""

import math
from collections.abc import Iterator

from lwlockstat.findings.case import Case
from lwlockstat.findings.episodes import STALL_S, Episode
from lwlockstat.findings.finding import Finding, counted, sentences
from lwlockstat.render.cells import format_duration
from lwlockstat.tables.snapshot import describe_hang

# A recording's snapshot is taken this close to its first interval.
_NEAR_S = 60
_DEADLOCKED = "Save `lwlockstat snapshot` and the processes' stacks, then restart the server."
_STUCK = (
    "Look at the root holder, since the waiters cannot be cancelled. `lwlockstat snapshot` shows "
    "whether it is still there. Do not kill -9 it: that restarts the whole server."
)


def find(case: Case, episodes: list[Episode]) -> Iterator[Finding]:
    stuck = [gauge for gauge in case.totals.waiting if gauge.oldest_ns >= STALL_S * 1e9]
    runs = case.group.runs
    starts = [at for run in runs if (at := run.start or run.header.started_at) is not None]
    ends = [run.end for run in runs if run.end is not None]
    for snapshot in reversed(case.summary.evidence.snapshots):
        if starts and not min(starts) - _NEAR_S <= snapshot.at <= max(starts + ends) + _NEAR_S:
            continue
        # Any busy server has a few waiters at a given moment; a hang has them still.
        lasted = {gauge.lock for gauge in stuck if gauge.lower_bound}
        awaited = [each.lock for each in snapshot.locks if each.state == "waiting"]
        lock = next((lock for lock in awaited if snapshot.deadlocks or lock in lasted), None)
        if lock and (facts := describe_hang(snapshot)):
            evidence = sentences("The server was stuck before tracing began.", *facts)
            advice = _DEADLOCKED if snapshot.deadlocks else _STUCK
            yield Finding("hang", lock, math.inf, evidence, advice)
            return
    if stuck and not any(each.ongoing for each in episodes):
        oldest = max(stuck, key=lambda gauge: gauge.oldest_ns)
        waiters = sum(gauge.waiters for gauge in stuck if gauge.lock == oldest.lock)
        evidence = (
            f"Tracing ended with {counted(waiters, 'process', 'processes')} still waiting, for at "
            f"least {format_duration(oldest.oldest_ns)} in one case."
        )
        yield Finding("hang", oldest.lock, math.inf, evidence, _STUCK)
