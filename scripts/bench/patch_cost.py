"""What the probe patch costs a server that nobody traces."""

import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from statistics import fmean

from bench.windows import ratio_of
from bench.workloads import Load, bench_cluster, running

# The same source and compiler options, with and without the patch.
_BUILDS = ("patched-15", "unpatched-15")
_WINDOWS = 20


def _rate(load: Load) -> float:
    """Two servers cannot share the CPUs, so each one's pgbench runs only in its own windows."""
    os.kill(load.pgbench, signal.SIGCONT)
    time.sleep(0.05)
    before, started = load.progress(), time.monotonic()
    time.sleep(0.15)
    rate = (load.progress() - before) / (time.monotonic() - started)
    os.kill(load.pgbench, signal.SIGSTOP)
    return rate


def _mean_rates() -> tuple[float, ...]:
    """Of one new cluster of each build."""
    with ExitStack() as stack:
        loads = {}
        for build in random.sample(_BUILDS, len(_BUILDS)):
            cluster = stack.enter_context(bench_cluster(build))
            load = loads[build] = stack.enter_context(running(cluster, "select-only", 16))
            os.kill(load.pgbench, signal.SIGSTOP)
            stack.callback(os.kill, load.pgbench, signal.SIGCONT)
        rounds = [{build: _rate(load) for build, load in loads.items()} for _ in range(_WINDOWS)]
    return tuple(fmean(rates[build] for rates in rounds) for build in _BUILDS)


def run(effort: float) -> Iterator[tuple[str, str]]:
    # Two clusters differ by where their memory fell, so the interval must come from many pairs.
    pairs = [_mean_rates() for _ in range(max(round(8 * effort), 3))]
    patched, plain = (list(rates) for rates in zip(*pairs, strict=True))
    yield (
        "select-only, 16 clients: patched over unpatched, untraced",
        f"{ratio_of(patched, plain)} in {len(pairs)} pairs of clusters",
    )
