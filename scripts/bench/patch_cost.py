"""What the probe patch costs a server that nobody traces."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack

from bench.windows import ratio_of
from bench.workloads import Load, bench_cluster, running

# The same source and compiler options, with and without the patch.
_BUILDS = ("patched-15", "unpatched-15")


def _rate(load: Load) -> float:
    """Two servers cannot share the CPUs, so each one's pgbench runs only in its own windows."""
    os.kill(load.pgbench, signal.SIGCONT)
    time.sleep(0.05)
    before, started = load.progress(), time.monotonic()
    time.sleep(0.15)
    rate = (load.progress() - before) / (time.monotonic() - started)
    os.kill(load.pgbench, signal.SIGSTOP)
    return rate


def run(effort: float) -> Iterator[tuple[str, str]]:
    with ExitStack() as stack:
        loads = []
        for build in _BUILDS:
            cluster = stack.enter_context(bench_cluster(build))
            loads.append(stack.enter_context(running(cluster, "select-only", 16)))
            os.kill(loads[-1].pgbench, signal.SIGSTOP)
            stack.callback(os.kill, loads[-1].pgbench, signal.SIGCONT)
        rounds = [[_rate(load) for load in loads] for _ in range(max(round(200 * effort), 3))]
    patched, plain = (list(rates) for rates in zip(*rounds, strict=True))
    yield "select-only, 16 clients: patched over unpatched, untraced", str(ratio_of(patched, plain))
