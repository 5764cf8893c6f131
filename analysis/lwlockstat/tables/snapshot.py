"""Who held and who awaited which lock at one moment, as chains under their root holders."""

from collections import defaultdict
from dataclasses import dataclass

from lwlockstat.capture.snapshot import LockState, Snapshot
from lwlockstat.summary import ReportOptions, Summary
from lwlockstat.tables.model import Column, Row, Table

_KERNEL_STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "in disk sleep",
    "T": "stopped",
    "t": "stopped by a debugger",
}
_TEXT_ROWS = 40
_ROOTS_DESCRIBED = 5
_BLOCKERS_SHOWN = 3
_DEEPEST_INDENT = 5

_COLUMNS = [
    Column("chain", label="pid", key=True, audience="people"),
    Column("pid", "id", audience="data"),
    Column("state"),
    Column("lock"),
    Column("mode"),
    Column("blocked_by", audience="data"),
    Column("blockers", label="blocked by", audience="people"),
    Column("backend_type", label="type"),
    Column("instance"),
    Column("wait_event", audience="data"),
    Column("kernel_state", audience="data"),
    Column("query_id", "wide_id", audience="data"),
    Column("server_pid", "id", audience="data"),
    # The number of the confirmed cycle that the process is part of.
    Column("deadlock", "id", audience="data"),
    Column("at", "instant", audience="data"),
]


@dataclass
class _Chain:
    """A root, and each process behind it with its distance."""

    root: int
    members: list[tuple[int, int]]


def build(summary: Summary, options: ReportOptions) -> Table:
    snapshots = summary.evidence.snapshots
    if not snapshots:
        return Table("snapshot", "Held and awaited locks", _COLUMNS, empty="No snapshot was taken.")
    table = snapshot_table(snapshots[-1].snapshot)
    if len(snapshots) > 1:
        table.notes.append("This is the last snapshot. Choose an earlier one with --until.")
    return table


def snapshot_table(snapshot: Snapshot) -> Table:
    table = Table("snapshot", "Held and awaited locks", _COLUMNS, text_rows=_TEXT_ROWS)
    table.empty = "No process holds or awaits an LWLock."
    by_pid: dict[int, list[LockState]] = defaultdict(list)
    for lock in snapshot.locks:
        by_pid[lock.pid].append(lock)
    cycle_of = {pid: n for n, cycle in enumerate(snapshot.deadlocks, 1) for pid in cycle}
    chains = _chains(by_pid, list(cycle_of))
    depths: dict[int, int] = {}
    for chain in chains:
        for pid, depth in chain.members:
            depths.setdefault(pid, depth)
    for pid, depth in depths.items():
        # What it waits for links it to the row above, and what it holds to those below.
        locks = sorted(by_pid[pid], key=lambda lock: lock.state == "holding")
        for index, lock in enumerate(locks):
            row = _row(lock, depth, first=index == 0)
            row.values.update(deadlock=cycle_of.get(pid), at=snapshot.at)
            table.rows.append(row)

    table.warnings = [_deadlock(cycle, by_pid) for cycle in snapshot.deadlocks if cycle]
    if snapshot.unreadable:
        table.warnings.append(
            f"The memory of {_processes(snapshot.unreadable)} could not be read, "
            "so holders may be missing."
        )
    blocking = [each for each in chains if len(each.members) > 1 and each.root not in cycle_of]
    table.notes = [_root(each, by_pid) for each in blocking[:_ROOTS_DESCRIBED]]
    if unexplained := sum(
        each.state == "waiting" and not each.blocked_by for each in snapshot.locks
    ):
        table.notes.append(
            f"No holder was seen for {_processes(unexplained)}. On a busy server the lock was "
            "just changing hands; if it stays so, the holder has died or a wake-up was lost."
        )
    return table


def describe_hang(snapshot: Snapshot) -> list[str]:
    """A sentence for each deadlock, or else for the root holder with the most behind it."""
    by_pid: dict[int, list[LockState]] = defaultdict(list)
    for lock in snapshot.locks:
        by_pid[lock.pid].append(lock)
    if snapshot.deadlocks:
        return [_deadlock(cycle, by_pid) for cycle in snapshot.deadlocks]
    return [_root(chain, by_pid) for chain in _chains(by_pid, [])[:1] if len(chain.members) > 1]


def _chains(by_pid: dict[int, list[LockState]], deadlocked: list[int]) -> list[_Chain]:
    """Deadlocks first, and then the roots with the most processes behind them.

    A process that waits for several shared holders is in the chain of each.
    """
    behind: dict[int, list[int]] = defaultdict(list)
    for pid, locks in sorted(by_pid.items()):
        for blocker in {each for lock in locks for each in lock.blocked_by if each in by_pid}:
            behind[blocker].append(pid)
    blocked = {pid for waiters in behind.values() for pid in waiters}

    chains, reached = [], set[int]()
    roots = [pid for pid in deadlocked if pid in by_pid]
    for root in roots + sorted(by_pid, key=lambda pid: (pid in blocked, pid)):
        if root not in reached:
            members = _walk(root, behind)
            reached.update(members)
            chains.append(_Chain(root, list(members.items())))
    return sorted(chains, key=lambda each: (each.root not in deadlocked, -len(each.members)))


def _walk(root: int, behind: dict[int, list[int]]) -> dict[int, int]:
    depths: dict[int, int] = {}
    pending = [(root, 0)]
    while pending:
        pid, depth = pending.pop()
        if pid not in depths:
            depths[pid] = depth
            # Those that block others come first, so that folding hides only the plain waiters.
            waiters = sorted(behind[pid], key=lambda each: not behind[each])
            pending += [(each, depth + 1) for each in reversed(waiters)]
    return depths


def _row(lock: LockState, depth: int, *, first: bool) -> Row:
    blockers = [str(pid) for pid in lock.blocked_by]
    # The chain shows a sole blocker.
    shown = blockers[:_BLOCKERS_SHOWN] if len(blockers) > 1 or not depth else []
    more = len(blockers) - _BLOCKERS_SHOWN
    indent = (
        "   " * (min(depth, _DEEPEST_INDENT) - 1) + ("\\_ " if first else "   ") if depth else ""
    )
    return Row(
        {
            "chain": f"{indent}{lock.pid}",
            "pid": lock.pid,
            "state": lock.state,
            "lock": lock.lock,
            "mode": lock.mode,
            "blocked_by": " ".join(blockers) or None,
            "blockers": " ".join(shown) + (f" +{more}" if more > 0 else ""),
            "instance": lock.instance,
            "backend_type": lock.backend_type,
            "wait_event": lock.wait_event,
            "kernel_state": lock.kernel_state,
            "query_id": lock.query_id,
            "server_pid": lock.server_pid,
        }
    )


def _root(chain: _Chain, by_pid: dict[int, list[LockState]]) -> str:
    process = by_pid[chain.root][0]
    details = [
        process.backend_type,
        process.server_pid and f"PID {process.server_pid} in its container",
        _KERNEL_STATES.get(process.kernel_state or "", process.kernel_state),
        f"wait event {process.wait_event}" if process.wait_event else "no wait event",
        process.query_id and f"query ID {process.query_id}",
    ]
    waiters = [lock for pid, depth in chain.members if depth == 1 for lock in by_pid[pid]]
    names = dict.fromkeys(lock.lock for lock in waiters if chain.root in lock.blocked_by)
    return (
        f"Root holder {chain.root} ({', '.join(str(each) for each in details if each)}) "
        f"holds up {_processes(len(chain.members) - 1)} through {', '.join(names)}."
    )


def _deadlock(cycle: list[int], by_pid: dict[int, list[LockState]]) -> str:
    def awaited(pid: int) -> str:
        return next((e.lock for e in by_pid.get(pid, ()) if e.state == "waiting"), "a lock")

    if len(cycle) == 1:
        what = f"Self-deadlock: {cycle[0]} waits for {awaited(cycle[0])}, which it holds itself."
    else:
        links = zip(cycle, cycle[1:] + cycle[:1], strict=True)
        what = "; ".join(f"{a} waits for {awaited(a)} held by {b}" for a, b in links)
        what = f"Deadlock: {what}."
    return f"{what} LWLock waits cannot be cancelled; only an immediate restart ends this."


def _processes(count: int) -> str:
    return "1 process" if count == 1 else f"{count:,} processes"
