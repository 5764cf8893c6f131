"""Start-up time, memory and descriptors of `lwlockstat record`, and how long it delays a fork."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import lwlockstat
from bench.workloads import Load, bench_cluster, running
from lwlockstat_probes.collectors.base import TraceOptions
from lwlockstat_probes.collectors.choose import open_collector
from lwlockstat_probes.server.procfs import status_field
from tests.support.command import Recording

_LARGEST_RUN = 1280
_CYCLES = 1000


def _megabytes(pid: int, field: str) -> float:
    return int(status_field(pid, field)[0]) / 1024


def _kernel_megabytes(pid: int) -> float:
    """What its BPF maps and programs lock, which no process's RSS shows."""
    lines = (line for file in Path(f"/proc/{pid}/fdinfo").iterdir() for line in _lines(file))
    return sum(int(line.split()[1]) for line in lines if line.startswith("memlock")) / 2**20


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text().splitlines()
    except OSError:
        return []


@contextmanager
def _recording(load: Load, *options: object) -> Iterator[tuple[Recording, Path]]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "capture.jsonl")
        with Recording("-p", load.cluster.pid, "-o", path, *options, timeout=900) as recording:
            yield recording, path


def start_and_size(load: Load) -> Iterator[tuple[str, str]]:
    for level in ("light", "full"):
        started = time.monotonic()
        with _recording(load, "--level", level, "--interval", "2s") as (recording, path):
            tracing_after = time.monotonic() - started
            time.sleep(5)
            peak, kernel = _megabytes(recording.pid, "VmHWM"), _kernel_megabytes(recording.pid)
            recording.finish()
            health = lwlockstat.build_table("health", lwlockstat.load(path))
        lost = next(row["value"] for row in health.rows if row["counter"] == "lost_events")
        yield (
            f"{level}, {len(load.backends)} active backends",
            f"`Tracing` after {tracing_after:.2f} s, {peak:.0f} MB and {kernel:.0f} MB in the "
            f"kernel, {lost} events lost",
        )


def start_with_cpu_to_spare(load: Load) -> Iterator[tuple[str, str]]:
    """On saturated CPUs, start-up gets no more than any one backend's share."""
    os.kill(load.pgbench, signal.SIGSTOP)
    for level in ("light", "full"):
        started = time.monotonic()
        with _recording(load, "--level", level):
            seconds = time.monotonic() - started
        yield f"{level}, {len(load.backends)} idle backends", f"`Tracing` after {seconds:.2f} s"
    os.kill(load.pgbench, signal.SIGCONT)


def fork_stall(load: Load) -> Iterator[tuple[str, str]]:
    """The kernel holds up every fork on the host while it registers or removes a uprobe."""
    with closing(open_collector("libbpf", load.server, TraceOptions("full"))) as collector:

        def cycle() -> None:
            collector.attach()
            collector.detach()

        for what, action in (
            ("with no tracing", lambda: time.sleep(0.3)),
            ("across an attach and detach", cycle),
        ):
            longest = [_longest_fork(threading.Thread(target=action)) for _ in range(9)]
            yield (
                f"longest fork {what}, {len(load.backends)} backends",
                f"{median(longest) * 1e3:.0f} ms",
            )


def _longest_fork(during: threading.Thread) -> float:
    during.start()
    longest = 0.0
    while during.is_alive():
        started = time.monotonic()
        if (child := os.fork()) == 0:
            os._exit(0)
        longest = max(longest, time.monotonic() - started)
        os.waitpid(child, 0)
    return longest


def many_cycles(load: Load) -> Iterator[tuple[str, str]]:
    with _recording(load, "--cycles", 2 * _CYCLES, "--duration", "10ms", "--pause", "10ms") as (
        recording,
        path,
    ):
        for cycles in (_CYCLES // 10, _CYCLES):
            while path.read_bytes().count(b'"type":"interval"') < cycles:
                time.sleep(1)
            descriptors = max(
                len(list(Path(f"/proc/{recording.pid}/fd").iterdir())) for _ in range(2000)
            )
            yield (
                f"after {cycles} cycles",
                f"{_megabytes(recording.pid, 'VmRSS'):.1f} MB, {descriptors} descriptors",
            )


def run() -> Iterator[tuple[str, str]]:
    with bench_cluster(clients=_LARGEST_RUN) as cluster:
        with running(cluster, "tpc-b", 16) as load:
            yield from start_with_cpu_to_spare(load)
            yield from start_and_size(load)
            yield from fork_stall(load)
        with running(cluster, "select-only", _LARGEST_RUN) as load:
            yield from start_with_cpu_to_spare(load)
            yield from start_and_size(load)


def run_cycles() -> Iterator[tuple[str, str]]:
    with bench_cluster() as cluster, running(cluster, "tpc-b", 4) as load:
        yield from many_cycles(load)
