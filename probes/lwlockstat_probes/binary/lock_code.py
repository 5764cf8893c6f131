"""What a sample of the program counter means within the code of LWLocks and spinlocks.

For each instruction this says where the lock, its mode and the return address are, so that a copy
of the registers and of the stack's top can be followed out to the function that was called.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, TypeGuard

from lwlockstat_probes.binary.code import Code, UnexpectedCodeError
from lwlockstat_probes.binary.cpu import (
    RETURN_ADDRESS,
    STACK_TOP,
    Argument,
    Flow,
    Instruction,
    Value,
    Values,
)
from lwlockstat_probes.binary.dataflow import propagate
from lwlockstat_probes.binary.lock_functions import LockFunctions
from lwlockstat_probes.binary.semaphores import posts
from lwlockstat_probes.binary.sites import Edge, Event, Operand, Sites, constant, leaves, locate

# `acquire` always ends with the lock held, and `attempt` may not. `update` is LWLockUpdateVar.
# `delay` is perform_spin_delay, and a `helper` has its meaning from whoever called it.
Role = Literal[
    "acquire",
    "attempt",
    "release",
    "update",
    "lock_page",
    "unlock_page",
    "spinlock",
    "buffer_header",
    "delay",
    "helper",
]
# `atomic` is an access to the lock's state, or the instruction after it, which a tick finds instead
# because the processor finishes a slow instruction before it takes an interrupt.
Part = Literal["atomic", "spin", "rest"]
# What BufferLocks.functions() gives.
PageFunctions = Mapping[int, Operand | Argument | None]

# The lock is followed as a made-up address, so that pointers to its fields are recognised too.
_LOCK, _LOCK_SIZE, _STATE_OFFSET = 0x7200_0000_0000_0000, 16, 4
_MODE, _BUFFER, _CALLER_NAME = Argument(1), Argument(2), Argument(3)
_FIRST_SAVED = 100
_ATOMICS = (
    *("xadd", "cmpxchg"),
    *("cas", "swp", "ldadd", "ldclr", "ldset", "ldxr", "ldaxr", "stxr", "stlxr", "dmb"),
)
_PAUSES = ("pause", "isb")
_SLEEPS = ("pg_usleep", "nanosleep", "select")
HEADER_LOOPS = ("LockBufHdr", "WaitBufHdrUnlocked")
# cur_delay's place in SpinDelayStatus.
_DELAY_OFFSET = 8
# Without optimisation, an atomic operation is this many calls away from LWLockAcquire.
_DEEPEST_HELPER = 5
# WaitBufHdrUnlocked is no larger. A function that has it inlined does much else besides.
_LARGEST_SPIN_LOOP = 256


@dataclass(frozen=True, slots=True)
class Point:
    """What holds before an instruction. An operand in memory is on the stack."""

    role: Role
    part: Part
    # The lock's address plus `lock_offset`; for a page's lock in PostgreSQL 19, its Buffer.
    lock: Operand | None
    lock_offset: int
    # An LWLockMode, or a BufferLockMode for a page.
    mode: Operand | None
    # In s_lock, the name of the function that wants the spinlock. In perform_spin_delay, the
    # SpinDelayStatus that has it.
    caller_name: Operand | None
    return_address: Operand | None
    # From the stack pointer up to the caller's.
    frame_size: int | None
    # Where a helper has put those of its caller's registers that it has changed.
    saved: tuple[tuple[str, Operand], ...]


@dataclass
class LockCode:
    # In order, each with the addresses that it describes: (start, stop, point).
    points: list[tuple[int, int, Point]] = field(default_factory=list)
    # The return addresses of the calls that wake a waiter, and of those of memmove.
    after_wakes: list[int] = field(default_factory=list)
    after_moves: list[int] = field(default_factory=list)
    # Where a process goes on after each probe site's trap. A tick that was held back while the
    # kernel returned from the trap finds it there.
    after_sites: dict[int, list[int]] = field(default_factory=dict)

    def ranges(self, most: int) -> list[range]:
        """At most that many ranges, which cover every point and as little else as they can."""
        if not self.points:
            return []
        gaps = [(one[1], other[0]) for one, other in pairwise(self.points)]
        widest = sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[: most - 1])
        edges = [self.points[0][0], *(edge for gap in widest for edge in gap), self.points[-1][1]]
        return [range(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)]

    def note_sites(self, code: Code, sites: Sites) -> None:
        starts = [start for start, _, _ in self.points]

        def is_described(at: int) -> bool:
            index = bisect_right(starts, at)
            return index > 0 and at < self.points[index - 1][1]

        for address in sites:
            instruction = code.at(address)
            is_call = instruction.flow is Flow.CALL and instruction.target
            following = [instruction.target or 0] if is_call else code.successors(instruction)
            if inside := list(filter(is_described, following)):
                self.after_sites[address] = inside


def describe_lock_code(
    code: Code, functions: LockFunctions, page_functions: PageFunctions
) -> LockCode:
    reader = _Reader(code)
    lock, mode = code.machine.arguments[:2]
    for each in functions.acquirers:
        role: Role = "acquire" if each.name == "LWLockAcquire" else "attempt"
        fixed = constant(each.mode) if isinstance(each.mode, int) else None
        reader.add(each.entry, role, {lock: _LOCK} if fixed else {lock: _LOCK, mode: _MODE}, fixed)
    releasers = code.targets("LWLockRelease", "LWLockReleaseClearVar").union(functions.releasers)
    for entry in sorted(releasers):
        reader.add(entry, "release", {lock: _LOCK})
    reader.add(code.address_of("LWLockUpdateVar"), "update", {lock: _LOCK})
    for entry, how in page_functions.items():
        arguments: Values = {lock: _BUFFER}
        if isinstance(how, Argument):
            arguments[code.machine.arguments[how.index]] = _MODE
        fixed = how if isinstance(how, Operand) else None
        reader.add(entry, "unlock_page" if how is None else "lock_page", arguments, fixed)
    reader.add(code.address_of("s_lock"), "spinlock", {code.machine.arguments[3]: _CALLER_NAME})
    for entry in sorted(code.targets(*HEADER_LOOPS)):
        reader.add(entry, "buffer_header", {})
    reader.add_helpers()
    # In PostgreSQL itself, all other loops around perform_spin_delay wait for a buffer's header.
    for call in code.call_sites(reader.delays):
        entry = code.start_of(call.address)
        is_small = code.function(entry)[-1].next - entry <= _LARGEST_SPIN_LOOP
        if call.address not in reader.points and is_small and reader.only_spins(entry):
            reader.add(entry, "buffer_header", {})
    return reader.result()


def add_spin_sleeps(sites: Sites, code: Code) -> None:
    """A site where a process gives up spinning and sleeps, which it does for 1 ms or more."""
    first = code.machine.arguments[0]
    delays = _delay_functions(code)
    # GCC at -O3 inlines perform_spin_delay into the loops around it.
    loops = code.targets("s_lock", *HEADER_LOOPS)
    for entry in sorted(loops.union(delays)):
        values = propagate(code, {entry: {first: _LOCK} if entry in delays else {}})
        for call in code.calls(code.body(entry), *_SLEEPS):
            status = locate(code, values.get(call.address, {}), _LOCK)
            if call.target in code.targets("pg_usleep"):
                microseconds = Operand("register", first, size=4)
            elif status:
                microseconds = Operand("memory", status.register, _DELAY_OFFSET, 4)
            else:
                raise UnexpectedCodeError(f"the length of the sleep at {call.address:#x} is lost")
            sites.add(Edge(call), Event.SPIN_SLEEP).subject = microseconds


def _delay_functions(code: Code) -> list[int]:
    """perform_spin_delay, and the part that sleeps if the compiler has split that off."""
    entry = code.address_of("perform_spin_delay")
    jumps = (each.target for each in code.function(entry) if each.target)
    parts = {at for at in jumps if code.is_static(at) and code.start_of(at) == at != entry}
    return [entry, *(at for at in sorted(parts) if code.calls(code.function(at), *_SLEEPS))]


class _Reader:
    def __init__(self, code: Code) -> None:
        self._code, machine = code, code.machine
        self.delays = set(_delay_functions(code))
        self.points: dict[int, Point] = {}
        self._roots: set[int] = set()
        # What the argument registers hold at every call of each helper that was seen so far.
        self._arguments: dict[int, Values] = {}
        self._pending: set[int] = set()
        unsaved = {*machine.caller_saved, machine.stack_pointer}
        unsaved |= {"orig_rax", "rip", "cs", "eflags", "pc", "pstate"}
        kept = (name for name in machine.registers if name not in unsaved)
        self._saved = {name: Argument(n) for n, name in enumerate(kept, _FIRST_SAVED)}

    def add(self, entry: int, role: Role, arguments: Values, mode: Operand | None = None) -> None:
        code, machine = self._code, self._code.machine
        is_called_by_root = role in ("helper", "delay")
        initial = arguments | {machine.stack_pointer: STACK_TOP}
        initial[machine.link_register or (STACK_TOP, 8)] = RETURN_ADDRESS
        if is_called_by_root:
            initial.update(self._saved.items())
        else:
            self._roots.add(entry)
        values = propagate(code, {entry: initial})
        body = [code.at(address) for address in values]
        atomics, spins = set(self._atomics(body, values)), set(self._spin_loops(body))
        for instruction in body:
            at, known = instruction.address, values[instruction.address]
            # A helper that some function ends in, by a jump, stays part of that function.
            if at not in self.points or self.points[at].role == role:
                part: Part = "spin" if at in spins else "atomic" if at in atomics else "rest"
                self.points[at] = self._point(role, part, known, mode, is_called_by_root)
            if instruction.flow is Flow.CALL and instruction.target:
                self._note_call(instruction.target, known)

    def add_helpers(self) -> None:
        for entry in sorted(self.delays):
            self.add(entry, "delay", {self._code.machine.arguments[0]: _CALLER_NAME})
        for _ in range(_DEEPEST_HELPER):
            level, self._pending = sorted(self._pending - self._roots - self.delays), set()
            for entry in level:
                self.add(entry, "helper", self._arguments[entry])

    def only_spins(self, entry: int) -> bool:
        code = self._code
        allowed = self.delays | code.targets("finish_spin_delay", "__stack_chk_fail")
        calls = (each.target for each in code.body(entry) if each.flow is Flow.CALL)
        return all(target in allowed or code.is_static(target) for target in calls)

    def _note_call(self, target: int, known: Values) -> None:
        code = self._code
        if not code.is_static(target) or code.image.function_at(target) is None:
            return
        passed: Values = {
            name: value
            for name in code.machine.arguments
            if (value := known.get(name)) is not None
            and (value in (_MODE, _BUFFER) or _is_in_lock(value))
        }
        before = self._arguments.get(target)
        if before is None and not any(leaves(code, each) for each in code.body(target)):
            return
        common = passed if before is None else dict(before.items() & passed.items())
        if common != before:
            self._arguments[target] = common
            self._pending.add(target)

    def _atomics(self, body: list[Instruction], values: Mapping[int, Values]) -> Iterator[int]:
        for each in body:
            has_operand = each.flow is Flow.NEXT and "[" in each.operands and each.name != "lea"
            if each.name.startswith(_ATOMICS) or (
                has_operand
                and _LOCK + _STATE_OFFSET in self._code.execute(each, values[each.address]).loads
            ):
                yield from (each.address, each.next)

    def _spin_loops(self, body: list[Instruction]) -> Iterator[int]:
        """The instructions that lie on a way from one pause to the next, with no other call."""
        code = self._code
        pauses = [each for each in body if each.name in _PAUSES or each.target in self.delays]
        for pause in pauses:

            def ends_loop(each: Instruction, pause: Instruction = pause) -> bool:
                return each is not pause and each.flow is Flow.CALL

            after = [e for e in code.reachable(pause.address, ends_loop) if not ends_loop(e)]
            loop = {pause.address}
            while more := {
                each.address
                for each in after
                if each.address not in loop and not loop.isdisjoint(code.successors(each))
            }:
                loop |= more
            yield from loop

    def _point(
        self, role: Role, part: Part, known: Values, mode: Operand | None, with_saved: bool
    ) -> Point:
        code, present = self._code, set(known.values())

        def find(value: Value, size: int = 8) -> Operand | None:
            return locate(code, known, value, size) if value in present else None

        pointer = min(filter(_is_in_lock, present), default=_LOCK)
        top = known.get(code.machine.stack_pointer)
        moved = (each for each in self._saved.items() if known.get(each[0]) != each[1])
        return Point(
            role,
            part,
            find(pointer) or find(_BUFFER, 4),
            pointer - _LOCK,
            mode or find(_MODE, 4),
            find(_CALLER_NAME),
            find(RETURN_ADDRESS),
            STACK_TOP + code.machine.pushed_by_call - top if isinstance(top, int) else None,
            tuple((name, at) for name, mark in moved if (at := find(mark))) if with_saved else (),
        )

    def result(self) -> LockCode:
        code, found = self._code, LockCode()
        for address, point in sorted(self.points.items()):
            start, stop = address, code.at(address).next
            if found.points and found.points[-1][1:] == (start, point):
                start = found.points.pop()[0]
            found.points.append((start, stop, point))
        found.after_wakes = self._after(posts(code))
        found.after_moves = self._after(code.calls(map(code.at, self.points), "memmove"))
        return found

    def _after(self, calls: Iterable[Instruction]) -> list[int]:
        return [each.next for each in calls if each.flow is Flow.CALL and each.next in self.points]


def _is_in_lock(value: Value) -> TypeGuard[int]:
    return isinstance(value, int) and 0 <= value - _LOCK < _LOCK_SIZE
