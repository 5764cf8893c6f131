"""Times `lwlockstat report` on a week of 10-second intervals, beside only decoding its JSON.

The targets: at most three times the decoding, under 300 MB, and no more memory for ten days than
for one. Times are CPU seconds of whole processes, start-up included, and the best of the repeats.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lwlockstat.capture import causes, interval, samples
from lwlockstat.capture.header import FORMAT_VERSION, Header, Method, ProbeCost, ServerInfo
from lwlockstat.capture.records import Record
from lwlockstat.capture.writer import CaptureWriter

INTERVALS_A_DAY = 8640
START = 1_750_000_000.0
LOCKS = (
    *("WALWrite", "WALInsert", "ProcArray", "XidGen", "XactSLRU", "BufferContent"),
    *("BufferMapping", "LockManager", "LockFastPath", "SInvalRead"),
)
DECODERS = {
    "json.loads": "from json import loads as decode",
    "msgspec.json.decode": "from msgspec.json import decode",
}
_DECODE = "import sys\n{}\nfor line in open(sys.argv[1], 'rb'): decode(line)"
# Drawing every interval afresh would take far longer than the measurement.
_DISTINCT_INTERVALS = 257


def _timing(draw: random.Random) -> interval.Timing:
    first = draw.randrange(8, 12)
    buckets = tuple(draw.randrange(1, 2000) for _ in range(draw.randrange(4, 12)))
    total = sum(spans * 3 << first + index for index, spans in enumerate(buckets)) // 2
    count, longest = sum(buckets), (1 << first + len(buckets)) - 1
    return interval.Timing(count, total + 700 * count, 700 * count, longest, first, buckets)


def _lock_row(draw: random.Random, level: str, lock: str, phase: str) -> interval.LockRow:
    row = interval.LockRow(lock, LOCKS.index(lock), "exclusive", phase, wait=_timing(draw))
    row.queue = interval.Spread(500, draw.randrange(2000), draw.randrange(9))
    row.retries = interval.Spread(450, 500, draw.randrange(1, 4))
    if level == "full":
        row.hold, row.acquire, row.release = _timing(draw), _timing(draw), _timing(draw)
        row.failed = 0
        row.acquire.total_ns += 10**9 * 20
    else:
        row.sampled_hold = interval.SampledHold(*(draw.randrange(10**8) for _ in range(4)))
    return row


def _causes(draw: random.Random) -> causes.Causes:
    def waited() -> tuple[str, int, int]:
        return draw.choice(LOCKS), draw.randrange(1, 999), draw.randrange(10**9)

    def holder() -> causes.Holder:
        return causes.Holder(draw.randrange(10**5), "client backend", "E", -(7 << 60))

    table = causes.RelationRef(5, tablespace=1663, filenode=16400)
    return causes.Causes(
        blame=[causes.BlameRow(*waited(), holder()) for _ in range(20)],
        instances=[causes.InstanceRow(*waited(), "buffer 7", table, "main", 1) for _ in range(20)],
        queries=[
            causes.QueryRow(*waited(), draw.randrange(-20, 20) << 58, "client backend", 5, 10)
            for _ in range(20)
        ],
        long_waits=[
            causes.LongWait(START, draw.randrange(10**8), LOCKS[0], "shared", "E", 7, 1, holder())
            for _ in range(5)
        ],
        pileups=[causes.Pileup(START, LOCKS[0], 3, draw.randrange(10**7)) for _ in range(10)],
        look_seconds=0.1,
    )


def _interval(draw: random.Random, level: str) -> interval.Interval:
    events = [("LWLock", lock) for lock in LOCKS] + [("Client", "ClientRead"), ("IO", "WalSync")]
    time = [interval.TimeRow("blocked", draw.randrange(10**9), *event) for event in events]
    return interval.Interval(
        START,
        10.0,
        locks=[_lock_row(draw, level, lock, phase) for lock in LOCKS for phase in "BES"],
        clients=interval.ClientTotals(9000, 10**9, 10**10, 16 * 10**10),
        time=[interval.TimeRow("cpu", 10**10), interval.TimeRow("runqueue", 10**9), *time],
        cpu_profile=interval.CpuProfile(20_000, 900),
        causes=_causes(draw),
        overhead=interval.Overhead(10**8, 10**7, 10**10),
    )


def records(level: str, intervals: int) -> Iterator[Record]:
    draw = random.Random(1)
    method = Method("full" if level == "full" else "light", "libbpf", probe_cost=ProbeCost(700, 90))
    yield Header(FORMAT_VERSION, method, START, server=ServerInfo("17.4", 17))
    pool = [_interval(draw, level) for _ in range(_DISTINCT_INTERVALS)]
    waits = [samples.WaitCount("LWLock", lock, 12) for lock in LOCKS]
    for number in range(intervals):
        made = pool[number % len(pool)]
        made.start = start = START + 10 * number
        assert made.causes is not None
        # New pages and holders keep coming, as on a real server, and must not make memory grow.
        for instance in made.causes.instances[:5]:
            instance.block = draw.randrange(10**7)
        for blame in made.causes.blame[:5]:
            blame.holder = causes.Holder(draw.randrange(4 * 10**6), "client backend", "E")
        for pileup in made.causes.pileups:
            pileup.at = start
        yield made
        yield samples.Activity(start, 10.0, 20, waits)
        yield samples.ServerStats(start, 10.0, 90_000, [samples.Writer("checkpointer", 90, 1.5)])
        yield samples.SystemStats(start, 10.0, 9000, 100, 3.5, 0)


def write_capture(path: Path, level: str, days: float) -> None:
    with path.open("wb") as stream:
        writer = CaptureWriter(stream)
        for record in records(level, round(days * INTERVALS_A_DAY)):
            writer.write(record)


def measure(*arguments: object) -> tuple[float, float]:
    """CPU seconds and peak resident megabytes of a Python process."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{arguments} failed with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def report(path: Path) -> tuple[float, float]:
    return measure("-m", "lwlockstat_cli", "report", path)


def time_week(path: Path, level: str, days: float, repeats: int) -> None:
    write_capture(path, level, days)
    print(f"{level}, {days:g} days, {path.stat().st_size / 1e6:,.0f} MB of JSON")
    seconds, megabytes = min(report(path) for _ in range(repeats))
    print(f"  report: {seconds:.2f} s, {megabytes:.0f} MB")
    for name, statement in DECODERS.items():
        base = min(measure("-c", _DECODE.format(statement), path)[0] for _ in range(repeats))
        print(f"  {name}: {base:.2f} s; the report takes {seconds / base:.2f} times that")


def compare_memory(path: Path, level: str) -> None:
    for days in (1, 10):
        write_capture(path, level, days)
        print(f"{level}, {days:2} days: {report(path)[1]:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--level", choices=("light", "full"), default="light")
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=("speed", "memory"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "capture.jsonl")
        if arguments.only != "memory":
            time_week(path, arguments.level, arguments.days, arguments.repeats)
        if arguments.only != "speed":
            compare_memory(path, arguments.level)


if __name__ == "__main__":
    main()
