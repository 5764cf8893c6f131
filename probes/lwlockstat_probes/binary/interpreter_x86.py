"""The integer instructions of x86-64 that compilers emit for simple C."""

import operator
from collections.abc import Callable
from typing import Any

from capstone import CS_OP_IMM, CS_OP_REG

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


def _register_parts() -> dict[str, tuple[str, int, int]]:
    """Each name's full register, shift and width."""
    families = [(f"r{x}x", f"e{x}x", f"{x}x", f"{x}l") for x in "abcd"]
    families += [(f"r{x}", f"e{x}", x, f"{x}l") for x in ("si", "di", "bp", "sp")]
    families += [(f"r{n}", f"r{n}d", f"r{n}w", f"r{n}b") for n in range(8, 16)]
    parts = {name: (names[0], 0, 64 >> i) for names in families for i, name in enumerate(names)}
    return parts | {f"{x}h": (f"r{x}x", 8, 8) for x in "abcd"}


_REGISTERS = _register_parts()
_IGNORED = {"nop", "endbr64", "pause", "vzeroupper"}
_BITWISE: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "test": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_SHIFTS: dict[str, Callable[[int, int, int], int]] = {
    "shl": lambda value, count, _: value << count,
    "shr": lambda value, count, _: value >> count,
    "sar": lambda value, count, bits: signed(value, bits) >> count,
    "ror": rotate_right,
    "rol": lambda value, count, bits: rotate_right(value, -count, bits),
}
_OPPOSITES = {"ne": "e", "ae": "b", "a": "be", "ge": "l", "g": "le", "ns": "s", "no": "o"}


class X86(Processor):
    ARGUMENTS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
    RESULT = "rax"

    def __init__(self, read: Reader) -> None:
        super().__init__(read)
        self._instruction: Any = None
        self.registers["rsp"] = STACK_TOP
        self._push(RETURN_ADDRESS)

    def leave_function(self) -> int:
        return self._pop()

    def step(self, instruction: Any) -> int | None:
        self._instruction = instruction
        # Prefixes such as lock and notrack change nothing here.
        name, operands = instruction.mnemonic.split()[-1], instruction.operands
        if name == "ret":
            return self._pop()
        if instruction.mnemonic.startswith("rep"):
            if self._read_register("rcx"):
                raise EvaluationError("string instructions are followed only for empty strings")
            return None
        if name == "call":
            target = self._get(operands[0])
            self._push(instruction.address + instruction.size)
            return target
        if name.startswith("j"):
            return self._get(operands[0]) if name == "jmp" or self._holds(name[1:]) else None
        if "mm" in instruction.op_str:
            self._vector(name, operands[0])
        elif name not in _IGNORED and not self._move(name, operands):
            self._calculate(name, operands)
        return None

    def _vector(self, name: str, destination: Any) -> None:
        if "mov" in name and destination.type != CS_OP_REG:
            self.store(self._address(destination), destination.size, None)
        elif "comi" in name or "test" in name or "mm" not in self._name(destination.reg):
            raise EvaluationError(f"{name} takes a value from a vector register")

    def _move(self, name: str, operands: list[Any]) -> bool:
        if name in ("mov", "movabs", "movzx"):
            self._set(operands[0], self._get(operands[1]))
        elif name in ("movsx", "movsxd"):
            self._set(operands[0], signed(self._get(operands[1]), 8 * operands[1].size))
        elif name == "lea":
            self._set(operands[0], self._address(operands[1]))
        elif name == "cdqe":
            self._write("rax", signed(self._read_register("eax"), 32))
        elif name == "push":
            self._push(self._get(operands[0]))
        elif name == "pop":
            self._set(operands[0], self._pop())
        elif name == "leave":
            self.registers["rsp"] = self._read_register("rbp")
            self.registers["rbp"] = self._pop()
        elif name == "xchg":
            left, right = self._get(operands[0]), self._get(operands[1])
            self._set(operands[0], right)
            self._set(operands[1], left)
        elif name.startswith("cmov"):
            self._set(operands[0], self._get(operands[1 if self._holds(name[4:]) else 0]))
        elif name.startswith("set"):
            self._set(operands[0], self._holds(name[3:]))
        else:
            return False
        return True

    def _calculate(self, name: str, operands: list[Any]) -> None:
        if not operands:
            raise EvaluationError(f"unsupported instruction {name}")
        bits = 8 * operands[0].size
        left = self._get(operands[0])
        right = self._get(operands[1]) if len(operands) > 1 else 1
        carry = self.carry
        if name in _BITWISE:
            value = self.logic(_BITWISE[name](left, right), bits)
        elif name in _SHIFTS:
            value = truncate(_SHIFTS[name](left, right & (63 if bits == 64 else 31), bits), bits)
            if name not in ("rol", "ror") and right:
                self.logic(value, bits)
        elif name in ("add", "adc", "inc", "xadd"):
            value = self.add(left, right, carry and name == "adc", bits)
        elif name in ("sub", "sbb", "dec", "cmp"):
            value = self._subtract(left, right, carry and name == "sbb", bits)
        elif name == "neg":
            value = self._subtract(0, left, False, bits)
        elif name == "not":
            value = ~left
        elif name == "imul" and len(operands) > 1:
            value = right * (self._get(operands[2]) if len(operands) == 3 else left)
        elif name in ("bt", "bts", "btr"):
            bit = 1 << right % bits
            self.carry, value = bool(left & bit), left | bit if name == "bts" else left & ~bit
        elif name == "cmpxchg":
            accumulator = {8: "al", 16: "ax", 32: "eax", 64: "rax"}[bits]
            self._subtract(self._read_register(accumulator), left, False, bits)
            value = right if self.zero else left
            self._write(accumulator, left)
        else:
            raise EvaluationError(f"unsupported instruction {name}")
        if name in ("inc", "dec"):
            self.carry = carry
        if name not in ("cmp", "test", "bt"):
            self._set(operands[0], value)
        if name == "xadd":
            self._set(operands[1], left)

    def _subtract(self, left: int, right: int, borrow: bool, bits: int) -> int:
        value = self.add(left, ~right, not borrow, bits)
        self.carry = not self.carry
        return value

    def _holds(self, condition: str) -> bool:
        if condition in _OPPOSITES:
            return not self._holds(_OPPOSITES[condition])
        less = self.negative != self.overflow
        conditions = {
            "e": self.zero,
            "b": self.carry,
            "be": self.carry or self.zero,
            "l": less,
            "le": less or self.zero,
            "s": self.negative,
            "o": self.overflow,
        }
        if condition not in conditions:
            raise EvaluationError(f"unsupported condition {condition}")
        return conditions[condition]

    def _name(self, register: int) -> str:
        return str(self._instruction.reg_name(register))

    def _read_register(self, name: str) -> int:
        if name == "rip":
            return int(self._instruction.address + self._instruction.size)
        if name not in _REGISTERS:
            raise EvaluationError(f"unsupported register {name}")
        full, shift, bits = _REGISTERS[name]
        return truncate(self.registers.get(full, 0) >> shift, bits)

    def _write(self, name: str, value: int) -> None:
        if name not in _REGISTERS:
            raise EvaluationError(f"unsupported register {name}")
        full, shift, bits = _REGISTERS[name]
        kept = 0 if bits >= 32 else self.registers.get(full, 0) & ~((1 << bits) - 1 << shift)
        self.registers[full] = kept | truncate(value, bits) << shift

    def _address(self, operand: Any) -> int:
        memory = operand.mem
        base = self._read_register(self._name(memory.base)) if memory.base else 0
        index = self._read_register(self._name(memory.index)) if memory.index else 0
        return truncate(base + index * memory.scale + memory.disp, 64)

    def _get(self, operand: Any) -> int:
        if operand.type == CS_OP_IMM:
            return truncate(operand.imm, 64)
        if operand.type == CS_OP_REG:
            return self._read_register(self._name(operand.reg))
        # The server's only thread-local read is the stack protector's canary.
        return 0 if operand.mem.segment else self.load(self._address(operand), operand.size)

    def _set(self, operand: Any, value: int) -> None:
        if operand.type == CS_OP_REG:
            self._write(self._name(operand.reg), value)
        else:
            self.store(self._address(operand), operand.size, value)

    def _push(self, value: int) -> None:
        self.registers["rsp"] -= 8
        self.store(self.registers["rsp"], 8, value)

    def _pop(self) -> int:
        self.registers["rsp"] += 8
        return self.load(self.registers["rsp"] - 8, 8)
