"""Records that come from the load generator."""

from lwlockstat.capture.base import Line


class Load(Line, tag="load"):
    """One run's result."""

    clients: int | None = None
    seconds: float | None = None
    transactions: int | None = None
    tps: float | None = None
    latency_ms: float | None = None


class LoadSlice(Line, tag="load_slice"):
    """A short part of a run, for the timeline."""

    start: float
    seconds: float
    transactions: float
    latency_ms: float | None = None
    # The figures come from a sample of the transactions.
    estimated: bool = False


class Latencies(Line, tag="latencies"):
    """Transactions by latency in microseconds, which keeps three significant digits."""

    counts: dict[int, int]
    # Only some of the transactions were logged.
    sampled: bool = False
