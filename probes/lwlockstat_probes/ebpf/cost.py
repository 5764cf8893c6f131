"""What tracing costs the server. docs/overhead.md compares this with the throughput lost."""

import math
import platform
import re
import time
from collections.abc import Mapping, Sequence
from functools import cache

from lwlockstat_probes.ebpf.abi import native
from lwlockstat_probes.server.procfs import cpu_time_ns
from lwlockstat_probes.server.server import Server

# The programs time themselves, and the trap is calibrated in a loop. Amid a server's work, each
# hit also finds the caches cold and leaves them so.
TRAP_FACTOR = 1.5
# Waits are far apart, and each also moves its lock's entries from one CPU's cache to another's.
_WAIT_FACTOR = 2.4
# The switch program times only its handler. Getting there costs about as much again, for the
# switches of every other task too.
_SWITCH_FACTOR = 2.5
# The timer's interrupt, which in a virtual machine is an exit to the hypervisor. At thousands
# a second one takes half of this.
_TICK_NS = 30_000

# Before Linux 6.12, every trap takes locks that the whole host shares, so that all CPUs together
# get through about this many a second. The calibration runs on one CPU, and cannot see that.
SHARED_LOCKS_UNTIL, MOST_HITS_PER_S = (6, 12), 3_000_000

# Indexed by `enum total`.
Totals = Mapping[int, int] | Sequence[int]


def probes_ns(totals: Totals, *, every_lock: bool = False) -> int:
    """All that runs in the server's processes. Traps at `every_lock` keep their caches warm."""
    others_ns = totals[native.PROBE_NS] - totals[native.WAIT_PROBE_NS]
    factor = 1 if every_lock else TRAP_FACTOR
    return round(others_ns * factor) + wait_probes_ns(totals) + untrapped_ns(totals)


def untrapped_ns(totals: Totals) -> int:
    """The switch program's and the timer's part."""
    return round(totals[native.SWITCH_PROBE_NS] * _SWITCH_FACTOR + totals[native.TICKS] * _TICK_NS)


def wait_probes_ns(totals: Totals) -> int:
    return round(totals[native.WAIT_PROBE_NS] * _WAIT_FACTOR)


class OwnCost:
    """The CPU time of the recorder and of its SQL connections' backends."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._read: dict[int, int] = {}
        self.advance()

    def advance(self) -> int:
        """Since the last call."""
        before, self._read = self._read, {0: time.process_time_ns()}
        self._read |= {pid: cpu_time_ns(pid) or 0 for pid in self._server.own_backends}
        return sum(max(ns - before.get(pid, 0), 0) for pid, ns in self._read.items())


@cache
def kernel_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


def bearable_hits_per_s() -> float:
    """Up to this many, traps seldom wait for each other, and so cost what was calibrated."""
    return math.inf if kernel_version() >= SHARED_LOCKS_UNTIL else MOST_HITS_PER_S / 10
