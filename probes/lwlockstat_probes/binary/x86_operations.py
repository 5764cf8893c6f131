"""The operands of an x86-64 instruction, as plain values.

Capstone's own objects are slow to make and to read, so they are made only for instructions that
the dataflow analysis reaches, and once for each encoding.
"""

from typing import Any, Literal, NamedTuple

import capstone
from capstone.x86_const import X86_REG_AH, X86_REG_BH, X86_REG_CH, X86_REG_DH

_HIGH_BYTES = (X86_REG_AH, X86_REG_BH, X86_REG_CH, X86_REG_DH)
_FULL_NAMES = {
    alias: f"r{stem}"
    for stem in ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp")
    for alias in (f"r{stem}", f"e{stem}", stem, f"{stem}l", f"{stem[0]}l", f"{stem[0]}h")
    if alias not in ("sl", "sh") and not (stem in ("di", "bp") and alias[1:] in ("l", "h"))
} | {f"r{n}{suffix}": f"r{n}" for n in range(8, 16) for suffix in ("", "d", "w", "b")}


def full_name(register: str) -> str:
    return _FULL_NAMES.get(register, register)


class Location(NamedTuple):
    """An operand. Memory is at `register + scaled * scale + number`; `opaque` is not followed."""

    kind: Literal["immediate", "register", "memory", "opaque"]
    size: int
    register: str = ""
    number: int = 0
    scaled: str = ""
    scale: int = 0


class Operation(NamedTuple):
    name: str
    operands: tuple[Location, ...]
    written: tuple[str, ...]
    # As in `xor eax, eax`.
    repeats_operand: bool


class Operations(dict[bytes, Operation]):
    """By encoding, which says all but the target of a direct branch."""

    def __init__(self) -> None:
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self._capstone.detail = True
        self._names = {0: ""}

    def __missing__(self, encoding: bytes) -> Operation:
        (raw,) = self._capstone.disasm(encoding, 0)
        first, _, second = raw.op_str.partition(", ")
        operation = self[encoding] = Operation(
            raw.mnemonic,
            tuple(map(self._location, raw.operands)),
            tuple(map(self._name, raw.regs_access()[1])),
            first == second,
        )
        return operation

    def _name(self, register: int) -> str:
        if register not in self._names:
            self._names[register] = full_name(self._capstone.reg_name(register))
        return self._names[register]

    def _location(self, operand: Any) -> Location:
        if operand.type == capstone.CS_OP_IMM:
            return Location("immediate", operand.size, number=operand.imm)
        if operand.type == capstone.CS_OP_REG and operand.reg in _HIGH_BYTES:
            return Location("opaque", operand.size)
        if operand.type == capstone.CS_OP_REG:
            return Location("register", operand.size, self._name(operand.reg))
        memory = operand.mem
        if memory.segment:
            return Location("opaque", operand.size)
        base, scaled = self._name(memory.base), self._name(memory.index)
        return Location("memory", operand.size, base, memory.disp, scaled, memory.scale)
