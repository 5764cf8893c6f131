"""The integer instructions of arm64 that compilers emit for simple C.

Operands are parsed from capstone's text, which spells out aliases and shifts uniformly.
"""

import operator
import re
from collections.abc import Callable
from typing import Any

from lwlockstat_probes.binary.interpreter_core import (
    RETURN_ADDRESS,
    STACK_TOP,
    EvaluationError,
    Processor,
    Reader,
    rotate_right,
    signed,
    truncate,
)

_ALIASES = {"fp": "x29", "lr": "x30", "wsp": "sp"}
_IGNORED = {"nop", "hint", "bti", "paciasp", "autiasp", "dmb", "isb", "prfm"}
_VECTOR = re.compile(r"\{?[bhsdqv]\d")
_WIDTHS = {"b": 8, "h": 16, "w": 32, "s": 32, "x": 64, "d": 64, "q": 128}
_TRANSFER = re.compile(r"(ld|st)(?:u|a|l|ap)?(x?)(r|p)(s?)([bhw]?)")
_ATOMIC = re.compile(r"(cas|swp|ldadd|ldset|ldclr)a?l?")
_BINARY: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and": operator.and_,
    "orr": operator.or_,
    "eor": operator.xor,
    "bic": lambda left, right: left & ~right,
    "orn": lambda left, right: left | ~right,
}
_UPDATES = {"ldadd": "add", "ldset": "orr", "ldclr": "bic"}
# What a conditional select does to its second source when the condition fails.
_SELECTS: dict[str, Callable[[int], int]] = {
    "csel": lambda value: value,
    "csinc": lambda value: value + 1,
    "csinv": operator.invert,
    "csneg": operator.neg,
}
_OPPOSITES = {"ne": "eq", "lo": "hs", "pl": "mi", "vc": "vs", "ls": "hi", "ge": "lt", "gt": "le"}


class Arm64(Processor):
    ARGUMENTS = ("x0", "x1", "x2", "x3", "x4", "x5")
    RESULT = "x0"

    def __init__(self, read: Reader) -> None:
        super().__init__(read)
        self.registers.update(sp=STACK_TOP, x30=RETURN_ADDRESS)

    def leave_function(self) -> int:
        return self.registers["x30"]

    def step(self, instruction: Any) -> int | None:
        name, text = instruction.mnemonic, instruction.op_str
        operands = re.findall(r"\[.*\]!?|[^, ][^,]*", text)
        if name in ("ret", "retaa"):
            return self.leave_function()
        if name in ("b", "br", "bl", "blr"):
            target = self._get(operands[0])
            if name.startswith("bl"):
                self.registers["x30"] = instruction.address + 4
            return target
        if name.startswith("b."):
            return self._get(operands[0]) if self._holds(name[2:]) else None
        if name in ("cbz", "cbnz", "tbz", "tbnz"):
            mask = 1 << self._get(operands[1]) if name[0] == "t" else -1
            taken = bool(self._get(operands[0]) & mask) == name.endswith("nz")
            return self._get(operands[-1]) if taken else None
        if name in _IGNORED:
            return None
        if transfer := _TRANSFER.fullmatch(name):
            self._transfer(transfer, operands)
        elif atomic := _ATOMIC.fullmatch(name):
            self._atomic(atomic[1], operands)
        elif not operands:
            raise EvaluationError(f"unsupported instruction {name}")
        elif not _VECTOR.match(operands[0]) or name.startswith(("fc", "st")):
            bits = 32 if operands[0][0] == "w" else 64
            if not self._compare(name, operands, bits):
                self._set(operands[0], self._calculate(name, operands, bits))
        return None

    def _transfer(self, parts: re.Match[str], operands: list[str]) -> None:
        direction, exclusive, count, sign, width = parts.groups()
        if exclusive and direction == "st":
            self._set(operands.pop(0), 0)
        registers = operands[: 2 if count == "p" else 1]
        place, *after = operands[len(registers) :]
        base, *offset = place.strip("[]!").split(", ")
        address = truncate(self._get(base) + (self._shifted(offset, 64) if offset else 0), 64)
        if after or place.endswith("!"):
            self._set(base, address + (self._get(after[0]) if after else 0))
        size = _WIDTHS[width or registers[0][0]] // 8
        for index, register in enumerate(registers):
            at, vector = address + index * size, _VECTOR.match(register)
            if direction == "st":
                self.store(at, size, None if vector else self._get(register))
            elif not vector:
                value = self.load(at, size)
                self._set(register, signed(value, 8 * size) if sign else value)

    def _atomic(self, name: str, operands: list[str]) -> None:
        first, second, place = operands
        address, size = self._get(place.strip("[]")), _WIDTHS[first[0]] // 8
        old, given = self.load(address, size), self._get(first)
        if name == "cas":
            self.store(address, size, self._get(second) if old == given else old)
        else:
            new = given if name == "swp" else _BINARY[_UPDATES[name]](old, given)
            self.store(address, size, new)
        self._set(first if name == "cas" else second, old)

    def _compare(self, name: str, operands: list[str], bits: int) -> bool:
        if name in ("ccmp", "ccmn"):
            if self._holds(operands[3]):
                return self._compare(name[1:], operands[:2], bits)
            flags = (bool(self._get(operands[2]) & bit) for bit in (8, 4, 2, 1))
            self.negative, self.zero, self.carry, self.overflow = flags
        elif name in ("cmp", "cmn", "tst"):
            flagged = {"cmp": "subs", "cmn": "adds", "tst": "ands"}[name]
            self._calculate(flagged, ["xzr", *operands], bits)
        else:
            return False
        return True

    def _calculate(self, name: str, operands: list[str], bits: int) -> int:
        sources = operands[1:]
        if name in ("mov", "movz", "adr", "adrp"):
            return self._shifted(sources, bits)
        if name in ("mvn", "movn", "neg"):
            return ~self._shifted(sources, bits) + (name == "neg")
        if name == "movk":
            mask = self._shifted(["#0xffff", *sources[1:]], bits)
            return self._get(operands[0]) & ~mask | self._shifted(sources, bits)
        if name[1:3] == "xt" and len(sources) == 1:
            return self._shifted([sources[0], name], bits)
        if name in ("lsl", "lsr", "asr", "ror"):
            return self._shifted([sources[0], f"{name} #{self._get(sources[1]) % bits}"], bits)
        if name in ("cset", "csetm"):
            return self._holds(sources[0]) * (1 if name == "cset" else -1)
        if name == "cinc":
            return self._get(sources[0]) + self._holds(sources[1])
        if name in _SELECTS:
            first, second = self._get(sources[0]), self._get(sources[1])
            return first if self._holds(sources[2]) else _SELECTS[name](second)
        if name.removesuffix("s") in _BINARY:
            left, right = self._get(sources[0]), self._shifted(sources[1:], bits)
            if name in ("adds", "subs"):
                return self.add(left, ~right if name == "subs" else right, name == "subs", bits)
            value = _BINARY[name.removesuffix("s")](left, right)
            return self.logic(value, bits) if name.endswith("s") else value
        return self._multiply_or_extract(name, operands)

    def _multiply_or_extract(self, name: str, operands: list[str]) -> int:
        values = [self._get(each) for each in operands[1:]]
        if name in ("smull", "smaddl"):
            return signed(values[0], 32) * signed(values[1], 32) + sum(values[2:])
        if name in ("mul", "madd", "umull", "umaddl"):
            return values[0] * values[1] + sum(values[2:])
        if name in ("ubfx", "sbfx", "ubfiz", "sbfiz", "bfi"):
            source, position, width = values
            narrow = signed if name[0] == "s" else truncate
            if name.endswith("x"):
                return narrow(source >> position, width)
            kept = self._get(operands[0]) & ~((1 << width) - 1 << position) if name == "bfi" else 0
            return kept | narrow(source, width) << position
        raise EvaluationError(f"unsupported instruction {name}")

    def _shifted(self, operands: list[str], bits: int) -> int:
        """A register or constant, with the shift or extension that may follow it."""
        value = self._get(operands[0])
        if len(operands) == 1:
            return value
        kind, _, amount = operands[1].partition(" ")
        count = self._get(amount) if amount else 0
        if kind[1:3] == "xt":
            return (signed if kind[0] == "s" else truncate)(value, _WIDTHS[kind[3]]) << count
        if kind == "ror":
            return rotate_right(value, count, bits)
        if kind == "lsl":
            return value << count
        return (signed(value, bits) if kind == "asr" else value) >> count

    def _holds(self, condition: str) -> bool:
        if condition in _OPPOSITES:
            return not self._holds(_OPPOSITES[condition])
        less = self.negative != self.overflow
        return {
            "eq": self.zero,
            "hs": self.carry,
            "mi": self.negative,
            "vs": self.overflow,
            "hi": self.carry and not self.zero,
            "lt": less,
            "le": less or self.zero,
        }.get(condition, True)

    def _get(self, operand: str) -> int:
        if re.fullmatch(r"#-?(0x[0-9a-f]+|\d+)", operand):
            return int(operand[1:], 0)
        value = self.registers.get(_full_register(operand), 0)
        return truncate(value, 32) if operand[0] == "w" else value

    def _set(self, operand: str, value: int) -> None:
        if (register := _full_register(operand)) != "xzr":
            self.registers[register] = truncate(value, 32 if operand[0] == "w" else 64)


def _full_register(name: str) -> str:
    name = _ALIASES.get(name, name)
    if name != "sp" and not re.fullmatch(r"[wx](\d+|zr)", name):
        raise EvaluationError(f"unsupported operand {name}")
    return name if name == "sp" else "x" + name[1:]
