"""One measure's change, and the rules that decide whether it is real."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lwlockstat.inference import Estimate

Family = Literal["throughput", "response", "locks", "waits"]

# The chance of any false verdict in a whole comparison is at most the sum of these, 5%. Each
# family's share is split evenly among its tests (Bonferroni), so that many locks do not take
# away the power to see a change in throughput.
ALPHA: dict[Family, float] = {"throughput": 0.02, "response": 0.01, "locks": 0.015, "waits": 0.005}

HIGHER, LOWER, NOISE = "higher", "lower", "within noise"
TOO_SMALL, NOT_COMPARABLE = "too small to matter", "not comparable"


@dataclass
class Change:
    measure: str
    family: Family
    clients: int | None
    unit: str
    before: Estimate
    after: Estimate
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
        return self.before.errors is not None and self.after.errors is not None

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
        change.interval = change.after.minus(change.before).interval(alpha)
        assert change.interval is not None
        # Identical repeats leave an empty interval, which rounding alone must not decide.
        rounding = 1e-9 * change.before.value
        low, high = change.interval
        change.verdict = HIGHER if low > rounding else LOWER if high < -rounding else NOISE
