"""One measure's change, and the rules that decide whether it is real."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from lwlockstat.inference import Estimate

Family = Literal["throughput", "response", "locks", "waits"]

# The chance of any false verdict in a whole comparison is at most the sum of these, 5%. Each
# family's share is split evenly among its tests (Bonferroni), so that many locks do not take
# away the power to see a change in throughput.
ALPHA: dict[Family, float] = {"throughput": 0.02, "response": 0.01, "locks": 0.015, "waits": 0.005}

_LEAST_FLOOR = 1e-12
# Two repeats can give an interval too wide for a float. A factor of e**30 says "unbounded" as well.
_WIDEST_LOG = 30

HIGHER, LOWER, NOISE = "higher", "lower", "within noise"
TOO_SMALL, NOT_COMPARABLE = "too small to matter", "not comparable"


@dataclass(frozen=True)
class Figure:
    """One side's mean, with its error on a logarithmic scale.

    Runs vary by factors rather than by amounts, so on a linear scale the larger side's noise
    would hide even a fall to nothing. `floor` is added first, which gives zero a logarithm.
    """

    value: float
    log: Estimate
    floor: float

    @staticmethod
    def of(values: Sequence[float], floor: float = 0.0) -> "Figure":
        floor = floor or _LEAST_FLOOR
        mean, count, errors = fmean(values), len(values), None
        if count > 1:
            spread = variance([math.log(value + floor) for value in values])
            # The squared relative error of a log-normal sample's mean.
            errors = ((math.expm1(min(spread, _WIDEST_LOG)) / count, count - 1),)
        return Figure(mean, Estimate(math.log(mean + floor), errors, count), floor)

    def over(self, other: "Figure") -> "Figure":
        return Figure(self.value / other.value, self.log.minus(other.log), _LEAST_FLOOR)


@dataclass
class Change:
    measure: str
    family: Family
    clients: int | None
    unit: str
    before: Figure
    after: Figure
    # The lock or wait event.
    subject: str | None = None
    # Whether the values of each side are themselves estimates, as sampled hold times are.
    estimated: tuple[bool, bool] = (False, False)
    # Set beforehand for a change that is not to be tested. None where there are no repeats.
    verdict: str | None = None
    interval: tuple[float, float] | None = None

    @property
    def difference(self) -> float:
        return self.after.value - self.before.value

    @property
    def has_repeats(self) -> bool:
        return self.before.log.repeats > 1 and self.after.log.repeats > 1

    @property
    def is_real(self) -> bool:
        return self.verdict in (HIGHER, LOWER)

    def as_percent(self, difference: float) -> float | None:
        return 100 * difference / self.before.value if self.before.value else None


def judge(changes: Sequence[Change]) -> None:
    """Give each change that has repeats its interval, and the verdict that follows from it."""
    tested = [change for change in changes if change.verdict is None and change.has_repeats]
    tests = Counter(change.family for change in tested)
    for change in tested:
        alpha = ALPHA[change.family] / tests[change.family]
        ends = change.after.log.minus(change.before.log).interval(alpha)
        assert ends is not None
        base = change.before.value + change.before.floor
        low, high = (base * math.expm1(min(end, _WIDEST_LOG)) for end in ends)
        change.interval = max(low, -change.before.value), high
        # Identical repeats leave an empty interval, which rounding alone must not decide.
        rounding = 1e-9 * base
        change.verdict = HIGHER if low > rounding else LOWER if high < -rounding else NOISE
