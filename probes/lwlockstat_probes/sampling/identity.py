"""Telling whether a connection reaches the traced cluster."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from lwlockstat.errors import LwlockstatError
from lwlockstat_probes.sampling.session import NotConnected, Session
from lwlockstat_probes.server.target import Target

# How far a process's age may differ from the age that its backend reports.
_SLACK_S = 2.0


class OtherCluster(LwlockstatError):
    def __init__(self, target: Target) -> None:
        super().__init__(
            "The SQL connection reaches a different cluster than the traced one "
            f"(postmaster {target.postmaster_pid}).",
            "Point --dsn at the traced server, or leave it out to use the local socket.",
        )


def backend_host_pid(session: Session, target: Target) -> int:
    """The session's backend, by its PID as this process sees it. Raises OtherCluster.

    A standby shares its primary's system identifier, and containers share ports and paths. So
    look for the backend itself: a child of the traced postmaster with the same PID and age.
    """
    asked = time.clock_gettime(time.CLOCK_BOOTTIME)
    pid, age = session.row(
        "SELECT pid, extract(epoch FROM clock_timestamp() - backend_start)::float8"
        " FROM pg_stat_get_activity(pg_backend_pid())"
    )
    answered = time.clock_gettime(time.CLOCK_BOOTTIME)
    postmaster = target.postmaster_pid
    if _parent_and_start(postmaster) is None:
        raise NotConnected("the traced server has stopped")
    for candidate in _candidates(pid):
        found = _parent_and_start(candidate)
        if found and found[0] == postmaster and _own_pid(candidate) == pid:
            # backend_start is hidden when the session has changed its role.
            if age is None or asked - _SLACK_S <= found[1] + age <= answered + _SLACK_S:
                return candidate
            break
    raise OtherCluster(target)


def _candidates(pid: int) -> Iterator[int]:
    yield pid
    yield from (int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit())


def _parent_and_start(pid: int) -> tuple[int, float] | None:
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    if fields[0] == b"Z":
        return None
    return int(fields[1]), int(fields[19]) / os.sysconf("SC_CLK_TCK")


def _own_pid(pid: int) -> int | None:
    """The PID that a process has in its own namespace."""
    try:
        status = Path(f"/proc/{pid}/status").read_bytes()
    except OSError:
        return None
    line = status.partition(b"\nNSpid:")[2].partition(b"\n")[0]
    return int(line.split()[-1]) if line else pid
