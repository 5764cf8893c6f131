"""Each lock's wait and hold per transaction, under names that match across versions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from lwlockstat.capture.lock_names import DYNAMIC, NAMES_IN_8_3, current_name, matching_key
from lwlockstat.capture.sums import Z_95
from lwlockstat.compare.changes import NOT_COMPARABLE, TOO_SMALL, Change, Figure
from lwlockstat.compare.sides import Cell, Pair, Repeat
from lwlockstat.summary.locks import LockKey, LockTotal
from lwlockstat.tables.common import uncertainty_ns
from lwlockstat.units import NS_PER_MS

PER_TRANSACTION, PER_SECOND, IN_TOTAL = "ms/txn", "ms/s", "ms"
# A lock is tested if it has this share of either side's total. Testing the rest would widen
# every interval for the sake of changes that nobody would act on.
SMALLEST_SHARE = 0.02

# With 95% confidence, a lock that no sample found held was held for less than this many samples.
_UNSEEN_TICKS = 3

_IN_8_3 = {matching_key(name) for name in NAMES_IN_8_3}
# 8.4 split this lock in two.
_SINVAL = ("sinval", "sinvalread", "sinvalwrite")


class LockNames:
    """Gives both sides' locks the same names."""

    def __init__(self, keys: Iterable[LockKey]) -> None:
        self._names = {key.lock: current_name(key.lock) for key in keys}
        present = {matching_key(name) for name in self._names}
        # The 2008 study's data has one row for everything past 8.3's individual locks.
        folded = any(key.split()[:1] == [DYNAMIC] for key in present)
        spelling = {name.lower(): name for name in self._names.values()}
        for name in self._names:
            key = matching_key(name)
            if key in _SINVAL and (folded or "sinval" in present):
                self._names[name] = "SInval"
            elif folded and key not in _IN_8_3 and not key.endswith("groupupdate"):
                self._names[name] = DYNAMIC
            else:
                self._names[name] = spelling[key]

    def __getitem__(self, name: str) -> str:
        return self._names[name]

    @property
    def shared(self) -> set[str]:
        return set(self._names.values())

    def renamed(self) -> dict[str, list[str]]:
        """The shared names that stand for several of the sides' own."""
        names = defaultdict(list)
        for own, shared in self._names.items():
            names[shared].append(own)
        return {shared: own for shared, own in names.items() if len(own) > 1}


def _nanoseconds(total: LockTotal, measure: str) -> int | None:
    if measure == "hold":
        return total.hold_ns
    return total.wait.ns if total.wait else None


def _is_estimate(cell: Cell, measure: str) -> bool:
    if measure == "wait":
        return any(repeat.totals.paused_s for repeat, _ in cell.traced)
    return any(
        total.sampled_hold is not None or (total.hold is not None and total.hold.scaled)
        for repeat, _ in cell.traced
        for total in repeat.totals.locks.values()
    )


def _bounds(cell: Cell, measure: str, unit: str, names: LockNames) -> dict[str | None, float]:
    """Upper bounds for the locks whose time is smaller than its uncertainty."""
    totals: dict[str, LockTotal] = {name: LockTotal() for name in names.shared}
    for repeat, _ in cell.traced:
        for key, total in repeat.totals.locks.items():
            totals[names[key.lock]].merge(total)
    tick_ns = max(repeat.totals.resources.tick_ns for repeat, _ in cell.traced)
    look_ns = max(repeat.totals.resources.look_ns for repeat, _ in cell.traced)
    divisor = sum(time_divisor(repeat, tps, unit) for repeat, tps in cell.traced)
    bounds: dict[str | None, float] = {}
    for name, total in totals.items():
        ns, timing = _nanoseconds(total, measure) or 0, getattr(total, measure)
        if timing:
            error_ns = uncertainty_ns(timing)
        elif measure == "wait":
            continue
        elif total.sampled_hold:
            error_ns = Z_95 * math.sqrt(total.hold_variance(look_ns))
        else:
            error_ns = _UNSEEN_TICKS * tick_ns
        if ns < error_ns:
            bounds[name] = (ns + error_ns) / NS_PER_MS / divisor
    return bounds


def methods_of(cell: Cell) -> set[tuple[str, str]]:
    traced = (run for run in cell.runs if run.totals_by_cycle)
    return {(run.level, run.header.method.collector) for run in traced}


def unit_for(pair: Pair) -> str | None:
    """What both sides' lock times can be divided by, if anything."""
    traced = pair.before.traced + pair.after.traced
    if not (pair.before.traced and pair.after.traced):
        return None
    if not all(repeat.totals.seconds for repeat, _ in traced):
        return IN_TOTAL
    # A few backends' waits cannot be set against the whole cluster's transactions.
    partial = any(run.header.method.pids for run in pair.before.runs + pair.after.runs)
    return PER_TRANSACTION if all(tps for _, tps in traced) and not partial else PER_SECOND


def time_divisor(repeat: Repeat, tps: float | None, unit: str) -> float:
    per_second = tps if tps and unit == PER_TRANSACTION else 1
    return 1 if unit == IN_TOTAL else repeat.totals.seconds * per_second


def _rates(cell: Cell, measure: str, unit: str, names: LockNames) -> list[dict[str, float]]:
    repeats = []
    for repeat, tps in cell.traced:
        if repeat.measures(measure):
            rates: dict[str, float] = defaultdict(float)
            for key, total in repeat.totals.locks.items():
                if ns := _nanoseconds(total, measure):
                    rates[names[key.lock]] += ns / NS_PER_MS / time_divisor(repeat, tps, unit)
            repeats.append(rates)
    return repeats


def lock_changes(pair: Pair, names: LockNames) -> Iterator[Change]:
    if (unit := unit_for(pair)) is None:
        return
    for measure in ("wait", "hold"):
        before, after = (_rates(cell, measure, unit, names) for cell in (pair.before, pair.after))
        if not (before and after):
            continue
        estimated = _is_estimate(pair.before, measure), _is_estimate(pair.after, measure)
        old, new = (_bounds(cell, measure, unit, names) for cell in (pair.before, pair.after))
        # Probes lengthen the holds that they time, and sampling does not.
        unlike = measure == "hold" and methods_of(pair.before) != methods_of(pair.after)
        for change in changes_by_subject(before, after, measure, unit, pair.clients):
            change.bounds = old.get(change.subject), new.get(change.subject)
            change.estimated = (
                estimated[0] or change.subject in old,
                estimated[1] or change.subject in new,
            )
            change.verdict = NOT_COMPARABLE if unlike else change.verdict
            yield change


def changes_by_subject(
    before: list[dict[str, float]],
    after: list[dict[str, float]],
    measure: str,
    unit: str,
    clients: int | None,
) -> list[Change]:
    """A change for each key of the repeats' figures, the largest first. One that lacks it had 0."""
    sides = (before, after)
    sums = [[sum(repeat.values()) for repeat in side] for side in sides]
    # A figure that is negligible on both sides is called unchanged, whatever its ratio.
    floor = SMALLEST_SHARE * max(map(fmean, sums))
    totals = [Figure.of_skewed(side, floor) for side in sums]
    changes = []
    for subject in sorted({subject for side in sides for repeat in side for subject in repeat}):
        old, new = (
            Figure.of_skewed([each.get(subject, 0.0) for each in side], floor) for side in sides
        )
        change = Change(measure, "locks", clients, unit, old, new, subject)
        matters = any(
            part.value >= SMALLEST_SHARE * total.value > 0
            for part, total in zip((old, new), totals, strict=True)
        )
        if change.has_repeats and not matters:
            change.verdict = TOO_SMALL
        changes.append(change)
    changes.sort(key=lambda change: -max(change.before.value, change.after.value))
    if measure == "wait":
        changes.insert(0, Change("total_wait", "locks", clients, unit, totals[0], totals[1]))
    return changes
