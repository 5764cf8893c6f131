"""`--budget`: per-call probes on a few processes at a time, as often as is affordable."""

import random
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from lwlockstat_probes.ebpf.abi import native
from lwlockstat_probes.ebpf.estimate import Burst, Estimator, Exposure
from lwlockstat_probes.ebpf.links import Links
from lwlockstat_probes.ebpf.program import Program
from lwlockstat_probes.ebpf.sums import CallRows, LockKey, WaitSums, take_rows

_LONGEST_NS = 500_000_000
_CHECK_S = 0.02
# A burst lasts until its probes have cost this much, or as much as attaching them did.
_LEAST_SPEND_NS = 4_000_000
# Traps also cost the server through its caches, which calibration cannot see.
_HIDDEN_COST = 1.3
# What is left for bursts even if the always-on probes use up the whole budget.
_LEAST_SHARE = 1 / 3
_CLIENTS_PER_TRACED, _MOST_TRACED = 32, 4


@dataclass
class _Running:
    links: Links
    started_ns: int
    totals: list[int]
    background: int
    attach_ns: int


class Bursts:
    """Serves one attach. A burst starts whenever the earlier ones have been paid for."""

    def __init__(
        self,
        program: Program,
        budget: float,
        attach: Callable[[Links, int], None],
        waits: defaultdict[LockKey, WaitSums],
    ) -> None:
        self._program = program
        self._budget = budget
        self._attach = attach
        self._waits = waits
        self._estimator = Estimator()
        self._running: _Running | None = None
        self._number = 0
        self._turns: dict[bool, list[int]] = {True: [], False: []}
        self._credit_ns = 0.0
        self._last = self._meter()

    def _meter(self) -> tuple[int, int, float]:
        """The time, the server's CPU time, and all that tracing has cost."""
        totals = self._program.totals()
        probes = totals[native.PROBE_NS] * _HIDDEN_COST + totals[native.SWITCH_PROBE_NS]
        return time.monotonic_ns(), totals[native.CPU_NS], probes + time.process_time_ns()

    def _settle_account(self, *, after_burst: bool) -> None:
        now = self._meter()
        elapsed, server_cpu, cost = (new - old for new, old in zip(now, self._last, strict=True))
        self._last = now
        # An idle server has CPU to spare, so the budget is a share of at least one.
        allowance = self._budget * max(server_cpu, elapsed)
        gain = allowance - cost if after_burst else max(allowance - cost, allowance * _LEAST_SHARE)
        self._credit_ns = min(self._credit_ns + gain, 0)

    def poll(self) -> float | None:
        """Return the seconds until it must be called again, if that is urgent."""
        running = self._running
        if running is None:
            self._settle_account(after_burst=False)
            if self._credit_ns < 0:
                return None
            self._start()
            return _CHECK_S
        spent = self._program.totals()[native.PROBE_NS] - running.totals[native.PROBE_NS]
        age = time.monotonic_ns() - running.started_ns
        wanted = max(_LEAST_SPEND_NS, running.attach_ns)
        if spent < wanted and age < _LONGEST_NS:
            return max(
                min(age * (wanted - spent) / max(spent, 1), _LONGEST_NS - age, 4 * age) / 1e9,
                _CHECK_S / 4,
            )
        self.stop()
        return None

    def _next(self, candidates: list[int], *, clients: bool, count: int) -> list[int]:
        """Each process gets one turn a round, in random order."""
        turns = self._turns[clients] = [pid for pid in self._turns[clients] if pid in candidates]
        if len(turns) < count:
            turns[:0] = random.sample(
                [p for p in candidates if p not in turns], len(candidates) - len(turns)
            )
        return [turns.pop() for _ in range(min(count, len(turns)))]

    def _start(self) -> None:
        began, links = time.process_time_ns(), Links()
        processes = [(pid, each.is_client) for pid, each in self._program.processes.items()]
        clients = [pid for pid, is_client in processes if is_client]
        others = [pid for pid, is_client in processes if not is_client]
        count = min(1 + len(clients) // _CLIENTS_PER_TRACED, _MOST_TRACED)
        background = self._next(others, clients=False, count=1)
        self._running = running = _Running(links, 0, [], len(background), 0)
        for pid in (*background, *self._next(clients, clients=True, count=count)):
            self._attach(links, pid)
        self._number += 1
        running.totals, running.started_ns = self._program.totals(), time.monotonic_ns()
        self._program.set(burst=self._number)
        # Detaching costs about as much again.
        running.attach_ns = 2 * (time.process_time_ns() - began)

    def stop(self) -> None:
        """End the burst in progress, if any, and keep what it saw."""
        running, self._running = self._running, None
        if running is None:
            return
        self._program.set(burst=0)
        length_ns, totals = time.monotonic_ns() - running.started_ns, self._program.totals()
        running.links.close()
        if not running.started_ns:
            return
        rows = take_rows(self._program, self._program.switch_row_bank(), self._waits)
        gained = [new - old for new, old in zip(totals, running.totals, strict=True)]
        cpu_ns = max(gained[native.BURST_CPU_NS] - gained[native.BURST_PROBE_NS], 0)
        exposure = Exposure(gained[native.BURST_WORK], cpu_ns, running.background * length_ns)
        self._estimator.add(Burst(rows, exposure))
        self._settle_account(after_burst=True)

    def estimate(self, whole: Exposure) -> CallRows:
        return self._estimator.estimate(whole)
