"""The few system calls that Python's library lacks.

They are made directly, not through libbpf, because the BCC collector shares them on hosts that
have no libbpf 1.x, and because multi-uprobe links arrived only in libbpf 1.3.
"""

import os
import platform
import struct
import time
from pathlib import Path
from typing import Any

from lwlockstat_probes.ebpf.abi import ffi, native

_NUMBERS = {
    "x86_64": {"bpf": 321, "perf_event_open": 298, "membarrier": 324},
    "aarch64": {"bpf": 280, "perf_event_open": 241, "membarrier": 283},
}
_MEMBARRIER_CMD_GLOBAL = 1
_PERF_FLAG_FD_CLOEXEC = 8
_PERF_ATTR_SIZE = 112


def _call(name: str, *arguments: Any) -> int:
    longs = [ffi.cast("long", each) for each in arguments]
    result = int(native.syscall(_NUMBERS[platform.machine()][name], *longs))
    if result < 0:
        raise OSError(ffi.errno, os.strerror(ffi.errno))
    return result


def bpf(command: int, attributes: bytearray) -> int:
    """`attributes` is the command's part of union bpf_attr, which the kernel may write to."""
    return _call("bpf", command, ffi.from_buffer(attributes), len(attributes))


def perf_event_open(
    kind: int, config: int, *, pid: int, cpu: int, period: int = 1, extra: tuple[int, int] = (0, 0)
) -> int:
    attributes = bytearray(_PERF_ATTR_SIZE)
    struct.pack_into("<IIQQ", attributes, 0, kind, _PERF_ATTR_SIZE, config, period)
    struct.pack_into("<QQ", attributes, 56, *extra)
    return _call(
        "perf_event_open", ffi.from_buffer(attributes), pid, cpu, -1, _PERF_FLAG_FD_CLOEXEC
    )


def wait_for_running_programs() -> None:
    """Return once every BPF program that had started has finished."""
    try:
        # This waits for an RCU grace period, and programs run inside a read-side section.
        _call("membarrier", _MEMBARRIER_CMD_GLOBAL, 0, 0)
    except OSError:
        # Refused on nohz_full kernels. A program takes about a microsecond.
        time.sleep(0.05)


def cpu_list(which: str) -> list[int]:
    """The `online` or the `possible` CPUs."""
    cpus: list[int] = []
    for part in Path("/sys/devices/system/cpu", which).read_text().split(","):
        first, _, last = part.partition("-")
        cpus += range(int(first), int(last or first) + 1)
    return cpus
