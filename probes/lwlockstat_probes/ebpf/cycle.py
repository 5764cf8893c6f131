"""One stretch of tracing, from the moment that counting starts to the moment that it stops."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from lwlockstat.capture.causes import Pileup
from lwlockstat.capture.interval import ClientTotals, CpuProfile, Interval, Overhead, Sampled
from lwlockstat_probes import clock
from lwlockstat_probes.binary.plan import Plan
from lwlockstat_probes.ebpf import cost, intervals, waiters
from lwlockstat_probes.ebpf.abi import native
from lwlockstat_probes.ebpf.bursts import Bursts
from lwlockstat_probes.ebpf.causes import CauseReader
from lwlockstat_probes.ebpf.ceiling import CostCeiling
from lwlockstat_probes.ebpf.effort import Effort
from lwlockstat_probes.ebpf.health import health_counters
from lwlockstat_probes.ebpf.hold_sites import SiteReader
from lwlockstat_probes.ebpf.links import Links
from lwlockstat_probes.ebpf.lock_samples import LockSampleReader
from lwlockstat_probes.ebpf.looks import OffCpuTracker
from lwlockstat_probes.ebpf.names import LockNames
from lwlockstat_probes.ebpf.pauses import PauseEstimator
from lwlockstat_probes.ebpf.profile import Profiler
from lwlockstat_probes.ebpf.program import Program
from lwlockstat_probes.ebpf.resources import ResourceReader
from lwlockstat_probes.ebpf.sums import RowKey, WaitSums
from lwlockstat_probes.ebpf.syscalls import wait_for_running_programs
from lwlockstat_probes.ebpf.times import TimeReader, Times
from lwlockstat_probes.ebpf.wait_stacks import WaitStacks
from lwlockstat_probes.ebpf.wait_windows import WaitWindows
from lwlockstat_probes.ebpf.work import WorkReader
from lwlockstat_probes.server.server import Server

# The time between two looks at the waits in progress.
LOOK_S = 0.25


class Cycle:
    def __init__(
        self,
        server: Server,
        program: Program,
        plan: Plan,
        settings: Any,
        *,
        tick_ns: int,
        budget: float | None,
        functions: tuple[str, ...],
        attach_burst: Callable[[Links, int | None], None],
        untracked: int,
        off_cpu: OffCpuTracker,
        ceiling: CostCeiling,
        estimator: PauseEstimator,
        effort: Effort,
    ) -> None:
        """The probes are attached already; counting starts here."""
        self._server, self._program, self._plan, self._settings = server, program, plan, settings
        self._names = LockNames(server, program)
        self._rows = intervals.RowBuilder(self._names, settings, tick_ns)
        self._stacks = (
            WaitStacks(server, program, self._names, bool(settings.copies_stacks), effort)
            if settings.stacks
            else None
        )
        self._causes = CauseReader(server, program, self._names, self._stacks)
        self._resources = ResourceReader(server, program, self._names, tick_ns, effort)
        self._work = None
        if self._has_resources:
            profiler = Profiler(
                server, program, self._names, tick_ns, effort, bool(settings.stacks), functions
            )
            self._work = WorkReader(server, program, tick_ns, profiler)
        self._lock_samples = (
            LockSampleReader(server, program, plan, self._names)
            if settings.sample_holds and plan.lock_code.points
            else None
        )
        self._waits: defaultdict[RowKey, WaitSums] = defaultdict(WaitSums)
        self._pileups: list[Pileup] = []
        self._untracked = untracked
        has_sites = settings.stacks and (settings.lock_calls or settings.bursts)
        self._sites = SiteReader(server, program, self._names) if has_sites else None
        self._bursts = (
            Bursts(server, program, budget, attach_burst, self._waits, self._sites)
            if settings.bursts
            else None
        )
        self._own_cost = cost.OwnCost(server)
        self._start_ns = self._drained_ns = self._looked_ns = time.monotonic_ns()
        self._time_reader = TimeReader(program, self._start_ns)
        program.set(
            start_ns=self._start_ns,
            drained_ns=self._start_ns,
            tick_ns=tick_ns,
            burst=not settings.bursts,
        )
        self._off_cpu, self._estimator, self._effort, self._looks = off_cpu, estimator, effort, 0
        self._windows = WaitWindows(program, ceiling, estimator, self._waits)
        off_cpu.start()

    def poll(self) -> float:
        self._drop_own_backends()
        now_ns = time.monotonic_ns()
        # The margin lets a caller that wakes a little early count as on time.
        if now_ns - self._looked_ns >= LOOK_S * 0.95e9:
            self._looked_ns = now_ns
            self._off_cpu.poll()
            if self._looks % 4 == 0 or self._effort.factor > 1:
                self._names.learn()
            self._looks += 1
            found = waiters.find_waiters(self._program, self._server)
            self._pileups += waiters.pileups(
                found, self._server, self._names, self._start_ns, now_ns
            )
            if self._work:
                self._work.look()
            if self._stacks:
                self._stacks.look()
        pauses = [self._resources.poll() if self._has_resources else LOOK_S]
        pauses.append((self._bursts.poll() if self._bursts else None) or LOOK_S)
        pauses.append(self._windows.poll() or LOOK_S)
        return max(min(LOOK_S - (time.monotonic_ns() - self._looked_ns) / 1e9, *pauses), 0)

    def _drop_own_backends(self) -> None:
        """The kernel cannot tell a connection that the recorder makes later from any other."""
        for pid in self._server.own_backends:
            if (process := self._program.processes.lookup(pid)) is not None:
                self._program.processes.delete(pid)
                self._program.process_calls.delete(pid)
                self._time_reader.close_account(process[0])

    @property
    def _has_resources(self) -> bool:
        """At the full level, the probes' own cost would be the limit that the model finds."""
        return bool(self._settings.whole_cluster and self._settings.sample_holds)

    def stop_burst(self) -> None:
        if self._bursts:
            self._bursts.stop()

    def drain(self) -> Interval:
        self._drop_own_backends()
        self.stop_burst()
        with self._off_cpu.up_to_date():
            now_ns = time.monotonic_ns()
            self._program.set(drained_ns=now_ns)
            times = self._time_reader.advance(now_ns)
            looked_ns, times.look_ns = self._off_cpu.take_coverage()
            found = waiters.find_waiters(self._program, self._server)
            banks = self._program.switch_banks()
        return self._interval(now_ns, times, looked_ns, found, *banks)

    def finish(self, remove_probes: Callable[[], None]) -> Interval:
        self._drop_own_backends()
        self.stop_burst()
        with self._off_cpu.up_to_date():
            # No later interval would report what changes during this reading, so nothing may.
            self._program.set(frozen=True)
            now_ns = time.monotonic_ns()
            looked_ns, look_ns = self._off_cpu.take_coverage()
        found = waiters.find_waiters(self._program, self._server)
        remove_probes()
        wait_for_running_programs()
        times = self._time_reader.advance(now_ns)
        times.look_ns = look_ns
        interval = self._interval(now_ns, times, looked_ns, found, None, None)
        cut = len(found)
        if self._settings.waits_with_call:
            waiting = {waiter.pid for waiter in found}
            for pid, calls in self._program.process_calls.items():
                cut += calls.held_count + (bool(calls.acquire_since.ns) and pid not in waiting)
        # A wait is counted as cut by the start when it ends, which these have not.
        if early := sum(waiter.since_ns < self._start_ns for waiter in found):
            interval.health["cut_by_start"] = interval.health.get("cut_by_start", 0) + early
        if cut:
            interval.health["cut_by_end"] = cut
        return interval

    def _interval(
        self,
        now_ns: int,
        times: Times,
        looked_ns: int,
        found: list[waiters.Waiter],
        row_bank: int | None,
        cause_bank: int | None,
    ) -> Interval:
        totals, settings = times.totals, self._settings
        self._names.learn()
        calls, missed = self._windows.take(row_bank, now_ns)
        sites = self._sites.take(row_bank)[0] if self._sites else {}
        seen_ns = self._wait_ns_by_lock(self._waits)
        for key, sums in missed.waits.items():
            self._waits[key].merge(sums)
        if self._bursts:
            calls = estimate = self._bursts.estimate(calls, last=row_bank is None)
            sites = estimate.sites
        sampled = self._lock_samples.take(cause_bank) if self._lock_samples else None
        locks = self._rows.lock_rows(self._waits, calls, times, sampled, missed)
        self._waits.clear()
        causes = self._causes.take(cause_bank)
        causes.pileups, causes.look_seconds, self._pileups = self._pileups, LOOK_S, []

        started_ns, self._drained_ns = self._drained_ns, now_ns
        interval = Interval(
            start=clock.to_instant(started_ns),
            seconds=(now_ns - started_ns) / 1e9,
            locks=locks,
            waiting=waiters.gauges(found, self._names, self._start_ns),
            commands=self._rows.command_rows(calls),
            clients=ClientTotals(
                wait_count=totals[native.CLIENT_WAITS] + missed.client_waits,
                wait_ns=totals[native.CLIENT_WAIT_NS] + missed.client_wait_ns,
                cpu_ns=totals[native.CLIENT_CPU_NS],
                lifetime_ns=totals[native.CLIENT_EXITED_LIFETIME_NS],
            ),
            time=times.rows(self._server),
            lifetime_ns=totals[native.EXITED_LIFETIME_NS],
            cpu_profile=CpuProfile(totals[native.TICKS], totals[native.TICKS_IN_LWLOCK])
            if settings.sample_holds
            else None,
            group_commits=intervals.group_commits(self._plan, locks, totals),
            causes=causes,
            sites=self._sites.rows(sites) if self._sites else None,
            sampled=Sampled(looked_ns, missed.paused_ns, times.look_ns)
            if looked_ns or missed.paused_ns
            else None,
            overhead=Overhead(
                probe_ns=cost.probes_ns(totals, every_lock=bool(settings.lock_calls)),
                collector_ns=self._own_cost.advance(),
                server_cpu_ns=totals[native.CPU_NS],
            ),
        )
        health = health_counters(interval, totals, self._server, settings)
        health["untracked_processes"] += self._untracked
        self._untracked = 0
        if self._bursts and (missed_ms := round(estimate.missed_cpu_ns / 1e6)):
            health["ms_missed_by_bursts"] = missed_ms
        resources = self._resources.take(cause_bank, times, now_ns - started_ns, health)
        if sampled:
            resources.spins, health["unplaced_lock_samples"] = sampled.spins, sampled.unplaced
        if missed.paused_ns:
            missed_ns = self._wait_ns_by_lock(missed.waits)
            self._estimator.scale_causes(causes, resources.holds, seen_ns, missed_ns)
        interval.resources = resources if self._has_resources else None
        if self._work:
            awaited, cpus = self._resources.take_awaited_locks(), self._resources.allowed_cpus
            interval.work = self._work.take(cause_bank, times, awaited, cpus, health)
        interval.health = dict(+health)
        return interval

    def _wait_ns_by_lock(self, waits: Mapping[RowKey, WaitSums]) -> Counter[str]:
        found: Counter[str] = Counter()
        for key, sums in waits.items():
            found[self._names.name(key.wait_event)] += sums.wait.ns
        return found
