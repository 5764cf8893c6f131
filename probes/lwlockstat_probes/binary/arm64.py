"""arm64: which instructions the kernel simulates, and what each does to known values.

Only copies between registers are followed. That finds a lock's address at a sleep, but not the
stack layout or jump tables, so whatever needs those is reported as missing.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property

import capstone

from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.instruction import Condition, Flow, Instruction
from lwlockstat_probes.binary.values import Values

_V, _C, _Z, _N = 1, 2, 4, 8
# By bits 1 to 3 of the condition code; bit 0 negates.
_TESTS: tuple[Callable[[int], object], ...] = (
    lambda flags: flags & _Z,
    lambda flags: flags & _C,
    lambda flags: flags & _N,
    lambda flags: flags & _V,
    lambda flags: flags & _C and not flags & _Z,
    lambda flags: bool(flags & _N) == bool(flags & _V),
    lambda flags: bool(flags & _N) == bool(flags & _V) and not flags & _Z,
    lambda flags: True,
)
_FLOWS = {
    "bl": Flow.CALL,
    "blr": Flow.CALL,
    "b": Flow.JUMP,
    "br": Flow.JUMP,
    "ret": Flow.RETURN,
    "brk": Flow.TRAP,
    "udf": Flow.TRAP,
}
_CALLER_SAVED = frozenset(f"x{n}" for n in (*range(19), 30))
# The top byte of `bl`, whose opcode is its upper six bits.
_BRANCH_AND_LINK = re.compile(rb"[\x94-\x97]")


def _condition(name: str, word: int) -> Condition | None:
    if name.startswith("b."):
        test, negated = _TESTS[word >> 1 & 7], bool(word & 1)
        return Condition(sum(1 << flags for flags in range(16) if bool(test(flags)) != negated))
    if name in ("cbz", "cbnz"):
        mask = (1 << (64 if word >> 31 else 32)) - 1
    elif name in ("tbz", "tbnz"):
        mask = 1 << (word >> 31 << 5 | word >> 19 & 31)
    else:
        return None
    return Condition(0b10 if name.endswith("nz") else 0b01, f"x{word & 31}", mask)


class Arm64:
    arguments = ("x0", "x1")
    result = "x0"
    stack_pointer = "sp"
    # In the order of the kernel's struct user_pt_regs.
    registers = (*(f"x{n}" for n in range(31)), "sp", "pc", "pstate")

    def __init__(self, image: ElfImage) -> None:
        self._image = image
        self._capstone = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
        self._capstone.detail = True

    @staticmethod
    def full_name(register: str) -> str:
        if register[0] == "w" and register[1:].isdigit():
            return "x" + register[1:]
        return {"fp": "x29", "lr": "x30"}.get(register, register)

    def decode(self, extent: range) -> Iterator[Instruction]:
        code = self._image.read(extent.start, len(extent))
        for address, size, name, operands in self._capstone.disasm_lite(code, extent.start):
            encoding = code[address - extent.start : address - extent.start + size]
            condition = _condition(name, int.from_bytes(encoding, "little"))
            flow = Flow.BRANCH if condition else _FLOWS.get(name, Flow.NEXT)
            direct = condition or name in ("b", "bl")
            target = int(operands.rpartition("#")[2], 0) if direct else None
            # Follows arm_probe_decode_insn() in the kernel.
            simulated = flow not in (Flow.NEXT, Flow.TRAP) or name in ("adr", "adrp")
            yield Instruction(address, encoding, flow, target, condition, simulated)

    def possible_calls(self, target: int) -> Iterator[int]:
        base = self._image.section_range(".text").start
        distance = target - base >> 2 & 0x3FFFFFF
        return (base + index * 4 for index, callee in self._calls if callee == distance)

    @cached_property
    def _calls(self) -> list[tuple[int, int]]:
        """Every `bl` and its target, in instructions from the start of the code."""
        text = self._image.section_bytes(".text")
        words = memoryview(text)[: len(text) & ~3].cast("I")
        indexes = (match.start() for match in _BRANCH_AND_LINK.finditer(text[3::4]))
        return [(index, words[index] + index & 0x3FFFFFF) for index in indexes]

    def stores_to(self, instruction: Instruction, address: int) -> bool:
        # `ret` itself is simulated here, so no store ever follows a return probe.
        return False

    def jump_target(self, instruction: Instruction, values: Values) -> int | None:
        return None

    def step(self, instruction: Instruction, before: Values) -> Values:
        if instruction.flow is Flow.CALL:
            return {key: value for key, value in before.items() if key not in _CALLER_SAVED}
        if instruction.flow is not Flow.NEXT:
            return before
        (raw,) = self._capstone.disasm(instruction.encoding, instruction.address)
        if raw.mnemonic in ("cmp", "cmn", "tst", "ccmp"):
            return before
        written = {self.full_name(raw.reg_name(register)) for register in raw.regs_access()[1]}
        # Forgetting the stack pointer keeps stack slots out of the analysis.
        values = {key: value for key, value in before.items() if key not in (*written, "sp")}
        if raw.mnemonic == "mov":
            destination, source = (self.full_name(name) for name in raw.op_str.split(", ")[:2])
            if source.startswith("#"):
                values[destination] = int(source[1:], 0)
            elif source in before and source != "sp":
                values[destination] = before[source]
        return values
