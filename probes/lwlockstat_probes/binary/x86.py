"""x86-64: which instructions the kernel emulates, and what each does to known values."""

import struct
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import capstone
from capstone import x86_const

from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.instruction import Condition, Flow, Instruction
from lwlockstat_probes.binary.values import FLAGS, StackAddress, Value, Values

_CARRY, _PARITY, _ZERO, _SIGN, _OVERFLOW = 1, 2, 4, 8, 16
# By bits 1 to 3 of the opcode; bit 0 negates. bpf/registers.h packs the flags in the same order.
_TESTS: tuple[Callable[[int], object], ...] = (
    lambda flags: flags & _OVERFLOW,
    lambda flags: flags & _CARRY,
    lambda flags: flags & _ZERO,
    lambda flags: flags & (_CARRY | _ZERO),
    lambda flags: flags & _SIGN,
    lambda flags: flags & _PARITY,
    lambda flags: bool(flags & _SIGN) != bool(flags & _OVERFLOW),
    lambda flags: flags & _ZERO or bool(flags & _SIGN) != bool(flags & _OVERFLOW),
)
_PREFIXES = bytes([0x2E, 0x3E, 0x67, 0xF2])
_CALLER_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", FLAGS)
_LEAVES_FLAGS = ("mov", "lea", "push", "pop", "nop", "j", "cmov", "set", "endbr", "cdqe")

_FULL_NAMES = {
    alias: f"r{stem}"
    for stem in ("ax", "bx", "cx", "dx", "si", "di", "bp", "sp")
    for alias in (f"r{stem}", f"e{stem}", stem, f"{stem}l", f"{stem[0]}l", f"{stem[0]}h")
    if alias not in ("sl", "sh") and not (stem in ("di", "bp") and alias[1:] in ("l", "h"))
} | {f"r{n}{suffix}": f"r{n}" for n in range(8, 16) for suffix in ("", "d", "w", "b")}


@cache
def _condition(code: int) -> Condition:
    test, negated = _TESTS[code >> 1], bool(code & 1)
    return Condition(sum(1 << flags for flags in range(32) if bool(test(flags)) != negated))


def _compare(left: int, right: int, size: int) -> int:
    top, mask = 1 << size * 8 - 1, (1 << size * 8) - 1
    left, right = left & mask, right & mask
    result = left - right & mask
    return (
        (_CARRY if left < right else 0)
        | (0 if result else _ZERO)
        | (_SIGN if result & top else 0)
        | (_OVERFLOW if (left ^ right) & (left ^ result) & top else 0)
    )


class X86:
    arguments = ("rdi", "rsi")
    result = "rax"
    stack_pointer = "rsp"
    # In the order of the kernel's struct pt_regs.
    registers = (
        *("r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8"),
        *("rax", "rcx", "rdx", "rsi", "rdi", "orig_rax", "rip", "cs", "eflags", "rsp"),
    )

    def __init__(self, image: ElfImage) -> None:
        self._image = image
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        self._capstone.detail = True

    @staticmethod
    def full_name(register: str) -> str:
        return _FULL_NAMES.get(register, register)

    def decode(self, extent: range) -> Iterator[Instruction]:
        for raw in self._capstone.disasm(self._image.read(extent.start, len(extent)), extent.start):
            yield self._classify(raw)

    @staticmethod
    def _classify(raw: Any) -> Instruction:
        """Follows branch_setup_xol_ops() and push_setup_xol_ops() in the kernel's uprobes.c."""
        code = bytes(raw.bytes).lstrip(_PREFIXES)
        flow, condition, emulated = Flow.NEXT, None, False
        if code[0] in (0xE8, 0xE9, 0xEB):
            flow, emulated = Flow.CALL if code[0] == 0xE8 else Flow.JUMP, True
        elif code[0] >> 4 == 7 or (code[0] == 0x0F and code[1] >> 4 == 8):
            flow, emulated = Flow.BRANCH, True
            condition = _condition(code[code[0] == 0x0F] & 15)
        elif raw.id == x86_const.X86_INS_CALL:
            flow = Flow.CALL
        elif raw.id == x86_const.X86_INS_JMP:
            flow = Flow.JUMP
        elif raw.id == x86_const.X86_INS_RET:
            flow = Flow.RETURN
        elif raw.mnemonic in ("ud2", "hlt", "int3"):
            flow = Flow.TRAP
        target = int(raw.op_str, 0) if emulated else None
        pushes_register = raw.bytes[:-1] in (b"", b"\x41") and raw.bytes[-1] >> 3 == 0x50 >> 3
        emulated = emulated or pushes_register or raw.bytes == b"\x90"
        return Instruction(raw.address, raw.size, flow, target, condition, emulated, raw)

    def possible_calls(self, target: int) -> Iterator[int]:
        """Addresses whose bytes look like a direct call; the caller decodes to make sure."""
        text, base = self._image.section_bytes(".text"), self._image.section_range(".text").start
        # Within a block the displacement's upper half takes at most two values, so a plain
        # byte search finds the few candidates without decoding six megabytes.
        block = 1 << 15
        for first in range(0, len(text), block):
            nearest = target - (base + first + 5)
            for upper in {nearest >> 16, nearest - block >> 16}:
                pattern, end = struct.pack("<h", upper), first + block + 4
                at = text.find(pattern, first + 3, end)
                while at >= 0:
                    if text[at - 3] == 0xE8:
                        (displacement,) = struct.unpack_from("<i", text, at - 2)
                        if base + at + 2 + displacement == target:
                            yield base + at - 3
                    at = text.find(pattern, at + 1, end)

    def stores_to(self, instruction: Instruction, address: int) -> bool:
        operands = instruction.detail.operands
        return (
            bool(operands)
            and operands[0].type == x86_const.X86_OP_MEM
            and not instruction.detail.mnemonic.startswith(("cmp", "test"))
            and self._address(instruction, operands[0], {}) == address
        )

    def jump_target(self, instruction: Instruction, values: Values) -> int | None:
        target = self._load(instruction, instruction.detail.operands[0], values)
        return target if isinstance(target, int) else None

    def step(self, instruction: Instruction, before: Values) -> Values:
        """The values after an instruction. Whatever it may change in other ways is forgotten."""
        raw, values = instruction.detail, dict(before)
        if instruction.flow is Flow.CALL:
            return {key: value for key, value in values.items() if key not in _CALLER_SAVED}
        if instruction.flow is not Flow.NEXT or raw.mnemonic.startswith(("nop", "endbr")):
            return before
        if not raw.mnemonic.startswith(_LEAVES_FLAGS):
            values.pop(FLAGS, None)
        for register in raw.regs_access()[1]:
            values.pop(self.full_name(raw.reg_name(register)), None)
        operands = raw.operands
        if raw.mnemonic in ("push", "pop"):
            if isinstance(top := before.get("rsp"), StackAddress):
                values["rsp"] = StackAddress(top.offset + (8 if raw.mnemonic == "pop" else -8))
                values.pop(top.offset - 8, None)
        elif raw.mnemonic in ("cmp", "test"):
            left, right = (self._load(instruction, operand, before) for operand in operands)
            if isinstance(left, int) and isinstance(right, int):
                pair = (left, right) if raw.mnemonic == "cmp" else (left & right, 0)
                values[FLAGS] = _compare(*pair, operands[0].size)
        elif operands:
            self._store(instruction, operands[0], self._result(instruction, before), before, values)
        elif raw.mnemonic == "cdqe" and isinstance(low := before.get("rax"), int):
            values["rax"] = (low & 0x7FFFFFFF) - (low & 0x80000000)
        return values

    def _result(self, instruction: Instruction, values: Values) -> Value | None:
        name, operands = instruction.detail.mnemonic, instruction.detail.operands
        if len(operands) != 2:
            return None
        if name == "lea":
            return self._address(instruction, operands[1], values)
        if name == "xor" and len(set(instruction.detail.op_str.split(", "))) == 1:
            return 0
        source = self._load(instruction, operands[1], values)
        if name in ("mov", "movzx"):
            return source
        if name in ("movsx", "movsxd") and isinstance(source, int):
            sign = 1 << operands[1].size * 8 - 1
            return int((source & sign - 1) - (source & sign))
        if name in ("add", "sub") and isinstance(source, int):
            old = self._load(instruction, operands[0], values)
            return self._offset(old, source if name == "add" else -source)
        return None

    @staticmethod
    def _offset(value: Value | None, by: int) -> Value | None:
        if isinstance(value, StackAddress):
            return StackAddress(value.offset + by)
        return value + by if isinstance(value, int) else None

    def _register(self, instruction: Instruction, register: int) -> str:
        return self.full_name(instruction.detail.reg_name(register))

    def _address(self, instruction: Instruction, operand: Any, values: Values) -> Value | None:
        memory = operand.mem
        index = values.get(self._register(instruction, memory.index)) if memory.index else 0
        if memory.segment or not isinstance(index, int):
            return None
        base: Value | None = 0
        if memory.base == x86_const.X86_REG_RIP:
            base = instruction.next
        elif memory.base:
            base = values.get(self._register(instruction, memory.base))
        return self._offset(base, index * memory.scale + memory.disp)

    def _load(self, instruction: Instruction, operand: Any, values: Values) -> Value | None:
        if operand.type == x86_const.X86_OP_IMM:
            return int(operand.imm)
        value: Value | None = None
        if operand.type == x86_const.X86_OP_REG:
            value = values.get(self._register(instruction, operand.reg))
        elif isinstance(address := self._address(instruction, operand, values), StackAddress):
            value = values.get(address.offset)
        elif isinstance(address, int) and address in self._image.section_range(".rodata"):
            value = int.from_bytes(self._image.read(address, operand.size), "little")
        return value & (1 << operand.size * 8) - 1 if isinstance(value, int) else value

    def _store(
        self,
        instruction: Instruction,
        operand: Any,
        value: Value | None,
        before: Values,
        values: Values,
    ) -> None:
        key: str | int
        if operand.type == x86_const.X86_OP_REG:
            key = self._register(instruction, operand.reg)
        elif operand.type == x86_const.X86_OP_MEM and isinstance(
            address := self._address(instruction, operand, before), StackAddress
        ):
            key = address.offset
            for overlapped in range(key, key + operand.size):
                values.pop(overlapped, None)
        else:
            return
        # A narrower write keeps the old upper bits, which are not followed.
        if value is None or operand.size < 4:
            values.pop(key, None)
        else:
            values[key] = value & (1 << operand.size * 8) - 1 if isinstance(value, int) else value
