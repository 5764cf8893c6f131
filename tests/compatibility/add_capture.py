"""Records a new fixture, as root: python -m tests.compatibility.add_capture KIND...

Fixtures are never recorded again: each stands for files that users already have.
"""

import gzip
import json
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from tests.compatibility.pinned import CAPTURES, CONTENDED, WAITS, exact_values
from tests.support.command import Recording
from tests.support.extension import Backend, force_waits
from tests.support.servers import cluster_with_extension
from tests.support.tracers import environment_for

KINDS = {
    "libbpf-light": "--collector libbpf --commands --stacks --connect",
    "libbpf-full": "--collector libbpf --level full",
    "libbpf-budget": "--collector libbpf --budget 2%",
    "bcc-full": "--collector bcc --level full",
    "bpftrace-full": "--collector bpftrace --level full",
    "dtrace-full": "--collector dtrace --level full",
    "sql": "--level sql --connect --sample-period 50ms",
}


def record(kind: str, scratch: Path) -> str:
    path = scratch / f"{kind}.jsonl"
    with (
        cluster_with_extension() as cluster,
        Backend(cluster) as holder,
        Backend(cluster) as waiter,
    ):
        # DTrace takes seconds for every process.
        pids = (holder.pid, waiter.pid) if "dtrace" in kind else ()
        target = [word for pid in pids for word in ("-p", pid)] or ["-D", cluster.data_directory]
        options = (*target, *KINDS[kind].split(), "--interval", "1s", "-o", path)
        with Recording(*options, environment=environment_for(kind.split("-")[0]), timeout=170):
            force_waits(holder, waiter, count=WAITS, hold_us=200_000, tranche=CONTENDED)
            time.sleep(1.2)
        # Only the names of the recording machine are changed.
        text = path.read_text().replace(str(cluster.data_directory), "/srv/postgresql/data")
    records = [json.loads(line) for line in text.splitlines()]
    for each in records:
        if "host" in each:
            each["host"] |= {"name": "db", "kernel": each["host"]["kernel"].partition("-")[0]}
    text = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in records)
    assert tempfile.gettempdir() not in text, "the capture names a path of this machine"
    return text


def add(kind: str) -> None:
    path = CAPTURES / f"{version('lwlockstat')}-{kind}.jsonl.gz"
    with tempfile.TemporaryDirectory() as scratch:
        capture = gzip.compress(record(kind, Path(scratch)).encode(), mtime=0)
    with path.open("xb") as file:
        file.write(capture)
    values = json.dumps(exact_values(path), indent=1)
    path.with_name(path.name.replace(".jsonl.gz", ".values.json")).write_text(values + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        add(name)
