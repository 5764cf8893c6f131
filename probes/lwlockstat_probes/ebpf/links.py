"""Attaching programs. Each attachment is a file descriptor, so it ends with this process."""

import errno
import fcntl
import os
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lwlockstat_probes.ebpf.abi import address_of, ffi
from lwlockstat_probes.ebpf.syscalls import bpf, cpu_list, perf_event_open

BPF_TRACE_UPROBE_MULTI = 48
_RAW_TRACEPOINT_OPEN, _LINK_CREATE = 17, 28
_PERF_EVENT_IOC_SET_BPF = 0x40042408
_PERF_TYPE_SOFTWARE, _PERF_COUNT_SW_CPU_CLOCK = 1, 0
_UPROBE_TYPE = Path("/sys/bus/event_source/devices/uprobe/type")
_MOST_CLOSING_THREADS = 16

# The file offsets of an instruction and of its USDT semaphore, or 0.
Place = tuple[int, int]


class Links:
    """Attachments that end together."""

    def __init__(self) -> None:
        self._fds: list[int] = []

    def add_uprobes(
        self, program: int, path: str, places: Sequence[Place], pid: int | None
    ) -> None:
        """Without a PID, every process that maps the file traps. A vanished PID is passed over."""
        name = ffi.new("char[]", os.fsencode(path))
        try:
            if not self._add_multi(program, address_of(name), places, pid):
                self._add_singly(program, address_of(name), places, pid)
        except ProcessLookupError:
            pass

    def _add_multi(self, program: int, path: int, places: Sequence[Place], pid: int | None) -> bool:
        """One link for all places, which Linux has from 6.6. It detaches far sooner."""
        if not _has_multi_links(program):
            return False
        offsets, semaphores = (ffi.new("uint64_t[]", each) for each in zip(*places, strict=True))
        arrays = address_of(offsets), address_of(semaphores)
        self._fds.append(_create_multi(program, path, *arrays, len(places), pid or 0))
        return True

    def _add_singly(
        self, program: int, path: int, places: Sequence[Place], pid: int | None
    ) -> None:
        kind = int(_UPROBE_TYPE.read_text())
        for offset, semaphore in places:
            # A BPF program runs on every CPU, whichever one the event names.
            where = (
                {"pid": -1, "cpu": cpu_list("online")[0]}
                if pid is None
                else {"pid": pid, "cpu": -1}
            )
            self._add_event(
                program, perf_event_open(kind, semaphore << 32, extra=(path, offset), **where)
            )

    def add_tracepoint(self, program: int, name: str | None) -> None:
        """A program with BTF knows its tracepoint, and takes no name."""
        text = ffi.new("char[]", name.encode()) if name else ffi.NULL
        attributes = bytearray(struct.pack("<QI", address_of(text), program))
        self._fds.append(bpf(_RAW_TRACEPOINT_OPEN, attributes))

    def add_timers(self, program: int, period_ns: int, cpus: Sequence[int]) -> None:
        for cpu in cpus:
            event = perf_event_open(
                _PERF_TYPE_SOFTWARE, _PERF_COUNT_SW_CPU_CLOCK, pid=-1, cpu=cpu, period=period_ns
            )
            self._add_event(program, event)

    def _add_event(self, program: int, event: int) -> None:
        self._fds.append(event)
        fcntl.ioctl(event, _PERF_EVENT_IOC_SET_BPF, program)

    def close(self) -> None:
        fds, self._fds = self._fds, []
        if len(fds) == 1:
            os.close(fds[0])
        elif fds:
            # Each close waits for grace periods, which concurrent ones share.
            with ThreadPoolExecutor(_MOST_CLOSING_THREADS) as threads:
                list(threads.map(os.close, fds))


def _create_multi(
    program: int, path: int, offsets: int, semaphores: int, count: int, pid: int
) -> int:
    fields = program, 0, BPF_TRACE_UPROBE_MULTI, 0, path, offsets, semaphores, 0, count, 0, pid
    return bpf(_LINK_CREATE, bytearray(struct.pack("<IIIIQQQQIII", *fields)))


def _has_multi_links(program: int) -> bool:
    """Only a kernel that knows them gets as far as objecting that `/` is no regular file."""
    root, offset = ffi.new("char[]", b"/"), ffi.new("uint64_t *")
    try:
        os.close(_create_multi(program, address_of(root), address_of(offset), 0, 1, 0))
    except OSError as error:
        return error.errno == errno.EBADF
    return True
