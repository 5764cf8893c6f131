"""The record of who held and who awaited which LWLock at one moment."""

from typing import Literal

from lwlockstat.capture.base import Line, Mode, Part


class LockState(Part):
    pid: int
    state: Literal["holding", "waiting"]
    lock: str
    mode: Mode | None = None
    instance: str | None = None
    blocked_by: list[int] = []
    backend_type: str | None = None
    wait_event: str | None = None
    kernel_state: str | None = None
    query_id: int | None = None
    # The PID in pg_stat_activity, where a container makes it differ.
    server_pid: int | None = None


class Snapshot(Line, tag="snapshot"):
    at: float
    locks: list[LockState]
    # Confirmed cycles of PIDs; a cycle of one is a process that waits for itself.
    deadlocks: list[list[int]] = []
    # Processes whose memory could not be read.
    unreadable: int = 0
