"""Acquire and release time, and the time lost to spinlocks, from samples of the locking code."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from lwlockstat.capture.interval import CodeTime, SampledCalls
from lwlockstat.capture.resources import SpinKind, SpinRow
from lwlockstat_probes.binary.lock_code import HEADER_LOOPS
from lwlockstat_probes.binary.plan import Plan
from lwlockstat_probes.ebpf.abi import LWLOCK_CLASS, MODES, ffi, native
from lwlockstat_probes.ebpf.lock_frames import Call, LockFrames
from lwlockstat_probes.ebpf.names import LockNames
from lwlockstat_probes.ebpf.program import Program
from lwlockstat_probes.ebpf.sums import RowKey
from lwlockstat_probes.server.modules import Modules, module_at, modules_of
from lwlockstat_probes.server.server import Server

# What each interval keeps, which bounds a capture's growth.
KEPT_SPINS = 16
_RELEASING = ("release", "unlock_page")
_SPINNING = ("spinlock", "delay", "buffer_header")
# By BufferLockMode.
_PAGE_MODES = {1: native.SHARED, 2: native.SHARE_EXCLUSIVE, 3: native.EXCLUSIVE}
_DESCRIPTOR_SIZE = 64
_LONGEST_NAME = 64


@dataclass(slots=True)
class _Sample:
    call: Call
    ns: int
    # The squares of the times of the samples that shared its slot, summed.
    squares: float
    asleep: bool
    phase: str
    is_client: bool
    wait_event: int | None = None


@dataclass
class LockSamples:
    """One interval's."""

    # The time that one tick stands for.
    tick_ns: int
    calls: dict[RowKey, SampledCalls] = field(default_factory=dict)
    spins: list[SpinRow] = field(default_factory=list)
    # Those whose lock or mode could not be told.
    unplaced: int = 0

    def of(self, key: RowKey) -> SampledCalls:
        return self.calls.get(key) or SampledCalls(self.tick_ns)


class LockSampleReader:
    def __init__(self, server: Server, program: Program, plan: Plan, names: LockNames) -> None:
        self._server, self._program, self._names = server, program, names
        self._frames = LockFrames(plan.lock_code, plan.registers, server.load_bias)
        self._counter = plan.registers.index("pc" if "pc" in plan.registers else "rip")
        self._after_any_site, self._after_cheap_site = set[int](), set[int]()
        for site, following in plan.lock_code.after_sites.items():
            self._after_any_site.update(at + server.load_bias for at in following)
            if site in plan.cheap:
                self._after_cheap_site.update(at + server.load_bias for at in following)
        self._modules: Modules | None = None
        self._callers: dict[tuple[int | None, int | None], tuple[SpinKind, str]] = {}
        # The latest lock and mode that were seen in each kind of call.
        self._latest: dict[tuple[object, ...], tuple[int, int]] = {}

    def take(self, bank: int | None) -> LockSamples:
        result = LockSamples(self._program.control.tick_ns)
        samples = list(self._read(bank))
        calls = [each for each in samples if each.call.role not in (*_SPINNING, "update")]
        self._fill_gaps(calls)
        by_row: dict[tuple[RowKey, bool], list[_Sample]] = defaultdict(list)
        for each in calls:
            if each.wait_event is None or each.call.mode is None:
                result.unplaced += 1
            else:
                key = RowKey(each.wait_event, each.call.mode, each.phase)
                by_row[key, each.call.role in _RELEASING].append(each)
        whole_ns = sum(each.ns for each in samples)
        for (key, releases), found in by_row.items():
            row = result.calls[key] = result.of(key)
            setattr(row, "release" if releases else "acquire", _code_time(found, whole_ns))
        result.spins = self._spins(samples, whole_ns)
        return result

    def _read(self, bank: int | None) -> Iterator[_Sample]:
        for key, raw in self._program.lock_samples.take(bank):
            asleep = key.kind == native.SLEEP_SAMPLE
            traps = self._after_any_site if raw.in_burst else self._after_cheap_site
            if not raw.pid or (not asleep and raw.registers[self._counter] in traps):
                continue
            if call := self._frames.call_of(raw):
                times = raw.us * 1000, raw.us_squared * 1e6
                sample = _Sample(call, *times, asleep, chr(raw.phase), bool(raw.is_client))
                if call.role in ("lock_page", "unlock_page"):
                    self._find_page(sample)
                elif call.role not in _SPINNING:
                    self._find_lock(sample, raw)
                if call.mode is not None and not 0 <= call.mode < len(MODES):
                    call.mode = None
                yield sample

    def _find_page(self, sample: _Sample) -> None:
        call, layout = sample.call, self._server.layout
        sample.wait_event = LWLOCK_CLASS | native.BUFFER_TRANCHE
        call.mode = _PAGE_MODES.get(call.mode or 0)
        if call.lock and layout.buffer_descriptors and call.lock <= layout.buffer_count:
            call.lock = layout.buffer_descriptors + (call.lock - 1) * _DESCRIPTOR_SIZE
        else:
            call.lock = None

    def _find_lock(self, sample: _Sample, raw: Any) -> None:
        """The list of held locks has the lock once it is taken, and until it is overwritten."""
        call = sample.call
        # The entry just past the list's end is that of the latest release, unless a release from
        # the middle has left a copy of the last entry there.
        released, *held = list(raw.handles)[: raw.held_count + 1]
        if call.role == "release" and not (held and held[0].address == released.address):
            held.append(released)
        elif call.role == "release" and call.lock is None:
            return
        if call.lock is None and held and call.role in ("acquire", "release"):
            call.lock = held[-1 if call.role == "release" else 0].address or None
        if call.lock is None:
            return
        for handle in held:
            if handle.address == call.lock:
                sample.wait_event = handle.wait_event
                call.mode = handle.mode if call.mode is None else call.mode
                return
        # No lock has the tranche 0, which is what a failed read leaves.
        if tranche := self._tranche_of(call.lock, raw):
            sample.wait_event = LWLOCK_CLASS | tranche
            self._names.name(sample.wait_event, raw.pid)

    def _tranche_of(self, lock: int, raw: Any) -> int | None:
        """It is an LWLock's first field. Some register usually points to that or to the second."""
        for index, value in enumerate(ffi.unpack(raw.registers, self._counter)):
            if value - lock in (0, 4) and index < len(raw.pointed_at):
                return int(raw.pointed_at[index] >> (0 if value - lock else 32) & 0xFFFF)
        data = self._server.read(self._server.target.postmaster_pid, lock, 2)
        return int.from_bytes(data, "little") if data else None

    def _fill_gaps(self, samples: list[_Sample]) -> None:
        """Where a lock or its mode is lost, take that of the latest sample that is most alike."""

        def kinds(each: _Sample) -> Iterator[tuple[object, ...]]:
            yield each.wait_event, each.call.return_address
            if each.wait_event is not None:
                yield each.wait_event, each.phase
                yield (each.wait_event,)

        for each in samples:
            if each.wait_event is not None and each.call.mode is not None:
                # LWLockWaitForVar takes nothing, so no release is like it.
                alike = [*kinds(each)][: 1 if each.call.mode == native.UNTIL_FREE else None]
                for kind in (*alike, (None, each.call.return_address)):
                    self._latest[kind] = each.wait_event, each.call.mode
        for each in samples:
            if each.wait_event is None or each.call.mode is None:
                found = next(filter(None, map(self._latest.get, kinds(each))), None)
                if found:
                    each.wait_event = found[0]
                    each.call.mode = found[1] if each.call.mode is None else each.call.mode

    def _spins(self, samples: list[_Sample], whole_ns: int) -> list[SpinRow]:
        """Only client backends' time, because the model of limits is about them."""
        groups: dict[tuple[SpinKind, str, int | None], list[_Sample]] = defaultdict(list)
        for each in samples:
            call = each.call
            if not each.is_client:
                continue
            if call.role in _SPINNING:
                kind, caller = self._spinner(call)
                groups[kind, caller, None].append(each)
            elif call.part != "rest" and each.wait_event is not None:
                kind = "atomic" if call.part == "atomic" else "wait list"
                groups[kind, self._names.name(each.wait_event), call.lock].append(each)
        weights = Counter({key: sum(each.ns for each in found) for key, found in groups.items()})
        # A single sample of one instance says nothing, and would only fill the capture.
        named = [key for key, _ in weights.most_common(KEPT_SPINS) if weights[key] > self._one_tick]
        for key in [key for key in groups if key[2] is not None and key not in named]:
            groups[key[0], key[1], None] += groups.pop(key)
        rows = []
        for (kind, name, lock), found in groups.items():
            running = [each for each in found if not each.asleep]
            cpu = _code_time(running, whole_ns)
            row = SpinRow(kind, name, cpu.ns, cpu.variance)
            row.asleep_ns = sum(each.ns for each in found) - cpu.ns
            row.shared_ns = sum(each.ns for each in running if each.call.mode == native.SHARED)
            row.instance = self._server.instance_name(lock) if lock else None
            rows.append(row)
        return rows

    @property
    def _one_tick(self) -> int:
        return int(self._program.control.tick_ns)

    def _spinner(self, call: Call) -> tuple[SpinKind, str]:
        """The loops for a buffer's header give their own name, even where they are inlined."""
        key = call.caller_name, call.return_address
        if key not in self._callers:
            name = self._given_name(call)
            if call.role == "buffer_header" or name in HEADER_LOOPS:
                self._callers[key] = "buffer header", self._function_before(call)
            else:
                self._callers[key] = "spinlock", name or self._function_before(call)
        return self._callers[key]

    def _given_name(self, call: Call) -> str | None:
        """SpinLockAcquire passes its caller's name on, so even a stripped server has it."""
        server = self._server
        text = call.caller_name and server.read(
            server.target.postmaster_pid, call.caller_name, _LONGEST_NAME
        )
        name = text.partition(b"\0")[0].decode("ascii", "replace") if text else ""
        # In PostgreSQL 19 it is a function and no longer a macro, and so gives its own name.
        return name if name.isidentifier() and name != "SpinLockAcquire" else None

    def _function_before(self, call: Call) -> str:
        self._modules = self._modules or modules_of(self._server)
        address = (call.return_address or 0) - 1
        module = module_at(self._modules.inherited, address)
        if module and (frame := module.frame_at(address)):
            return (frame.name or "").partition(".")[0] or f"{module.file.name}+{frame.function:#x}"
        return "an unknown function"


def _code_time(samples: list[_Sample], whole_ns: int) -> CodeTime:
    """Ticks are a Poisson count. Where they shared a slot, the choice among them adds variance."""
    ns = sum(each.ns for each in samples)
    squares = sum(each.squares for each in samples)
    choice = max(sum(each.ns**2 for each in samples) - squares, 0) * (1 - ns / (whole_ns or 1))
    atomic, spin = (
        sum(each.ns for each in samples if each.call.part == part) for part in ("atomic", "spin")
    )
    return CodeTime(ns, float(f"{squares + choice:.3g}"), atomic, spin)
