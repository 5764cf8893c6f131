"""An overloaded machine, where a lock stays taken because its holder has no CPU."""

from collections.abc import Iterator

from lwlockstat.findings.case import Case
from lwlockstat.findings.finding import Finding, sentences
from lwlockstat.render.cells import format_duration, three_digits

_THROTTLED_SHARE = 0.05


def find(case: Case) -> Iterator[Finding]:
    if not case.cpu or not (case.runqueue > case.cpu or throttling(case)):
        return
    totals = case.totals
    held = sum(t.sampled_hold.runqueue_ns for t in totals.locks.values() if t.sampled_hold)
    asleep = sum(ns for (_, _, event), ns in totals.time.items() if event in case.waits)
    # A wait ends only when the woken process runs, and the next in line may depend on that.
    woken = max(case.waits.total() - asleep, 0) if case.knows_active else 0
    cpus = case.agreed(lambda run: run.header.host and run.header.host.cpus)
    ready = three_digits(case.processes(case.runqueue) or 0)
    evidence = sentences(
        f"The CPUs are overloaded: on average {ready} processes were waiting for",
        f"one of {cpus}." if isinstance(cpus, int) and cpus > 1 else "one.",
        held and f"Preempted holders kept LWLocks for {format_duration(held)} in all.",
        woken and f"About {format_duration(woken)} of the waiting was for a CPU after the wake-up.",
        throttling(case),
    )
    # This is a part of the waiting that other findings tell of, so it ranks below the largest.
    yield Finding(
        "preemption", None, min(held + woken, max(case.waits.values()) / 2), evidence, advice(case)
    )


def throttling(case: Case) -> str | None:
    if (case.samples.rate("throttled_s") or 0) < _THROTTLED_SHARE:
        return None
    held_back = format_duration(case.samples.sums["throttled_s"] * 1e9)
    return f"The cgroup's CPU quota held the server back for {held_back}, summed over CPUs."


def advice(case: Case) -> str:
    if throttling(case):
        return "Raise or remove the CPU limit, or pool connections to fit it."
    return "Pool connections down to about two active ones for each CPU, or add CPUs."
