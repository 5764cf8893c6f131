"""Scaling what bursts saw up to a whole interval, with an error for each row."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lwlockstat_probes.ebpf.sums import CallRows, CommandKey, LockKey

# Bursts remembered for judging how much they differ from one another.
_HISTORY = 40
# Fewer units of work than this in the bursts say too little, and CPU time takes their place.
_LEAST_WORK = 10


@dataclass(frozen=True)
class Exposure:
    """How much there was to see, by three yardsticks."""

    client_work: float
    # With the probes' cost taken off.
    client_cpu_ns: float
    # Process time of all but client backends, whose pace does not depend on being traced.
    background_ns: float


@dataclass(frozen=True)
class Burst:
    rows: CallRows
    exposure: Exposure


class Estimator:
    """A ratio estimator: events for each unit of exposure in the bursts, times all exposure."""

    def __init__(self) -> None:
        self._history: deque[Burst] = deque(maxlen=_HISTORY)
        self._fresh: list[Burst] = []

    def add(self, burst: Burst) -> None:
        self._history.append(burst)
        self._fresh.append(burst)

    def estimate(self, whole: Exposure) -> CallRows:
        """An interval too short for a burst of its own borrows the latest."""
        bursts, self._fresh = self._fresh or list(self._history)[-1:], []
        by_work = sum(burst.exposure.client_work for burst in bursts) >= _LEAST_WORK

        def clients(exposure: Exposure) -> float:
            return exposure.client_work if by_work else exposure.client_cpu_ns

        def background(exposure: Exposure) -> float:
            return exposure.background_ns

        rows = CallRows()
        variances: dict[LockKey | CommandKey, float] = {}
        for yardstick, part in (
            (clients, "locks"),
            (background, "background"),
            (clients, "commands"),
        ):
            seen = sum(yardstick(burst.exposure) for burst in bursts)
            weight = max(yardstick(whole) / seen, 1) if seen > 0 else 1
            into = rows.commands if part == "commands" else rows.locks
            for burst in bursts:
                for key, sums in getattr(burst.rows, part).items():
                    into[key].add(sums, weight)
            for key in {key for burst in bursts for key in getattr(burst.rows, part)}:
                count = sum(_count(burst, part, key) for burst in bursts)
                error = self._relative_error(part, key, yardstick, count, len(bursts))
                variances[key] = variances.get(key, 0) + (error * count * weight) ** 2
        counts = {key: sums.acquire.count for key, sums in rows.locks.items()}
        for key, count in (*counts.items(), *((k, s.count) for k, s in rows.commands.items())):
            rows.errors[key] = round(math.sqrt(variances[key]) / count, 4) if count else 1.0
        return rows

    def _relative_error(
        self,
        part: str,
        key: LockKey | CommandKey,
        yardstick: Callable[[Exposure], float],
        count: float,
        bursts: int,
    ) -> float:
        pairs = [(_count(each, part, key), yardstick(each.exposure)) for each in self._history]
        # However alike the bursts are, a few events are only a few events.
        return max(ratio_spread(pairs) / math.sqrt(bursts), 1 / math.sqrt(max(count, 1)))


def _count(burst: Burst, part: str, key: LockKey | CommandKey) -> float:
    sums = getattr(burst.rows, part).get(key)
    return 0 if sums is None else float(getattr(sums, "acquire", sums).count)


def ratio_spread(pairs: Sequence[tuple[float, float]]) -> float:
    """The relative standard deviation of one burst's count, given its exposure; 1 if unknown."""
    events, exposure = (math.fsum(pair[side] for pair in pairs) for side in (0, 1))
    if len(pairs) < 2 or not events or exposure <= 0:
        return 1.0
    squares = math.fsum((count - events / exposure * seen) ** 2 for count, seen in pairs)
    return math.sqrt(squares / (len(pairs) - 1)) / (events / len(pairs))
