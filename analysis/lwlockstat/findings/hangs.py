"""A server that was already stuck when tracing began, or still was when it ended."""

import math
from collections.abc import Iterator

from lwlockstat.capture.snapshot import Snapshot
from lwlockstat.findings.case import Case
from lwlockstat.findings.chains import describe_hang
from lwlockstat.findings.episodes import Episode
from lwlockstat.findings.finding import Finding, sentences
from lwlockstat.render.cells import format_duration
from lwlockstat.summary.warnings import plural

_DEADLOCKED = (
    "Save `lwlockstat snapshot` and the processes' stacks, then restart the server with "
    "`pg_ctl restart -m immediate`: a fast shutdown would wait for them for ever."
)
_STUCK = (
    "Look at the root holder, since the waiters cannot be cancelled. `lwlockstat snapshot` shows "
    "whether it is still there. Do not kill -9 it: that restarts the whole server."
)


def find(case: Case, episodes: list[Episode]) -> Iterator[Finding]:
    stuck = case.totals.stuck
    # Any busy server has a few waiters at a given moment; a hang has them still.
    lasted = {gauge.lock for gauge in stuck if gauge.lower_bound}
    for snapshot, run in reversed(case.summary.evidence.snapshots):
        lock = _hung_lock(snapshot, lasted) if case.has_run(run) else None
        if lock and (facts := describe_hang(snapshot)):
            evidence = sentences("The server was stuck before tracing began.", *facts)
            advice = _DEADLOCKED if snapshot.deadlocks else _STUCK
            yield Finding("hang", lock, math.inf, evidence, advice)
            return
    if stuck and not any(each.ongoing for each in episodes):
        oldest = max(stuck, key=lambda gauge: gauge.oldest_ns)
        waiters = sum(gauge.waiters for gauge in stuck if gauge.lock == oldest.lock)
        evidence = (
            f"Tracing ended with {plural(waiters, 'process', 'processes')} still waiting, for at "
            f"least {format_duration(oldest.oldest_ns)} in one case."
        )
        yield Finding("hang", oldest.lock, math.inf, evidence, _STUCK)


def _hung_lock(snapshot: Snapshot, lasted: set[str]) -> str | None:
    waiters = [each for each in snapshot.locks if each.state == "waiting"]
    if deadlocked := {pid for cycle in snapshot.deadlocks for pid in cycle}:
        return next((each.lock for each in waiters if each.pid in deadlocked), None)
    return next((each.lock for each in waiters if each.lock in lasted), None)
