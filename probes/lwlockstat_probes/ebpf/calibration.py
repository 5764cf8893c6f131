"""Measuring what a trap costs on this host, in the collector's own process."""

import os
import statistics
import threading
import time
from pathlib import Path

from lwlockstat.capture.header import ProbeCost
from lwlockstat.errors import LwlockstatError
from lwlockstat_probes.binary.code import Code, UnexpectedCodeError
from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.sites import Edge, Event, Sites, entry_candidates, exits
from lwlockstat_probes.ebpf.abi import address_of, ffi, native, new
from lwlockstat_probes.ebpf.configure import encode_site, place_of
from lwlockstat_probes.ebpf.links import Links
from lwlockstat_probes.ebpf.program import Program

# Batches are short, so that on a busy host most of them still run undisturbed.
_CALLS, _BATCHES = 8, 301
# Traps cost somewhat more amid a server's work than in a loop, where caches stay warm.
_LEAST_RELATIVE_ERROR = 0.15


def calibrate(program: Program) -> ProbeCost | None:
    """Probe libc's bsearch, with nothing to search, just as a lock function would be probed.

    The program times itself, so what a call gains beyond that is the kernel's way in and out.
    """
    address = address_of(ffi.addressof(native, "bsearch"))
    try:
        code = Code(ElfImage(_file_mapped_at(address)))
        entry, sites = code.address_of("bsearch"), Sites()
        sites.add(Edge(entry_candidates(code, entry)[0]), Event(0))
        for edge, _ in exits(code, entry):
            sites.add(edge, Event(0))
    except (UnexpectedCodeError, LwlockstatError):
        return None
    emulated = [site for site in sites.values() if site.emulated]
    thread, links = threading.get_native_id(), Links()
    untraced = statistics.median(_time_calls() for _ in range(_BATCHES))
    try:
        for site in emulated:
            program.sites.store(site.address - entry + address, encode_site(code.machine.registers, site))
        program.processes.store(thread, new("process", pid=thread))
        places = [place_of(code.image, site) for site in emulated]
        links.add_uprobes(
            program.loaded.programs["probe_site"], code.image.pinned_path, places, os.getpid()
        )
        costs = [_trap_cost(program, untraced) for _ in range(_BATCHES)]
    finally:
        links.close()
        program.forget_processes()
        program.sites.clear()
    if not all(costs):
        return None
    low, median, high = statistics.quantiles(costs, n=4)
    return ProbeCost(round(median), round(max(high - low, median * _LEAST_RELATIVE_ERROR)))


def _file_mapped_at(address: int) -> Path:
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        extent, *_, path = line.split(maxsplit=5)
        start, end = (int(each, 16) for each in extent.split("-"))
        if start <= address < end:
            return Path(path)
    raise UnexpectedCodeError("libc is not mapped")


def _time_calls() -> int:
    search, nothing = native.bsearch, ffi.NULL
    started = time.monotonic_ns()
    for _ in range(_CALLS):
        search(nothing, nothing, 0, 0, nothing)
    return time.monotonic_ns() - started


def _trap_cost(program: Program, untraced_ns: float) -> float:
    before, elapsed, after = program.totals(), _time_calls(), program.totals()
    hits, inside = (after[each] - before[each] for each in (native.PROBE_HITS, native.PROBE_NS))
    return float((elapsed - untraced_ns - inside) / hits) if hits else 0
