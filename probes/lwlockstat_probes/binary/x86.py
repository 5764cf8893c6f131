"""x86-64: which instructions the kernel emulates, and what each does to known values."""

import struct
from collections.abc import Callable, Iterator
from functools import cache, cached_property

import capstone

from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.instruction import Condition, Flow, Instruction
from lwlockstat_probes.binary.values import FLAGS, StackAddress, Value, Values
from lwlockstat_probes.binary.x86_operations import Location, Operation, Operations, full_name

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
# The kernel refuses to probe an instruction that has a segment prefix, as a branch hint is.
_HINTS = bytes([0x2E, 0x3E])
_PREFIXES = _HINTS + bytes([0x67, 0xF2])
_PUSHES_AND_NOP = frozenset(
    [b"\x90", *(rex + bytes([0x50 + n]) for rex in (b"", b"\x41") for n in range(8))]
)
_FLOWS = {"call": Flow.CALL, "jmp": Flow.JUMP, "ret": Flow.RETURN}
_FLOWS |= dict.fromkeys(("ud2", "hlt", "int3"), Flow.TRAP)
_CALLER_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", FLAGS)
_LEAVES_FLAGS = ("mov", "lea", "push", "pop", "nop", "j", "cmov", "set", "endbr", "cdqe")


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


def _classify(address: int, encoding: bytes, name: str, operands: str) -> Instruction:
    """Follows uprobe_init_insn(), branch_setup_xol_ops() and push_setup_xol_ops() in Linux."""
    code = encoding.lstrip(_PREFIXES)
    if code[0] in (0xE8, 0xE9, 0xEB):
        flow, condition = Flow.CALL if code[0] == 0xE8 else Flow.JUMP, None
    elif code[0] >> 4 == 7 or (code[0] == 0x0F and code[1] >> 4 == 8):
        flow, condition = Flow.BRANCH, _condition(code[code[0] == 0x0F] & 15)
    else:
        flow = _FLOWS.get(name.rpartition(" ")[2], Flow.NEXT)
        return Instruction(address, encoding, flow, None, None, encoding in _PUSHES_AND_NOP)
    hinted = any(prefix in _HINTS for prefix in encoding[: -len(code)])
    return Instruction(address, encoding, flow, int(operands, 0), condition, not hinted)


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
        self._operations = Operations()

    full_name = staticmethod(full_name)

    def decode(self, extent: range) -> Iterator[Instruction]:
        code = self._image.read(extent.start, len(extent))
        for address, size, name, operands in self._capstone.disasm_lite(code, extent.start):
            at = address - extent.start
            yield _classify(address, code[at : at + size], name, operands)

    def possible_calls(self, target: int) -> Iterator[int]:
        """Addresses whose bytes look like a direct call; the caller decodes to make sure."""
        text, base = self._text, self._image.section_range(".text").start
        # The displacement's upper half is the same for all calls in a block of 64 kB, so a plain
        # byte search finds the few candidates without decoding six megabytes.
        reach = target - base - 5
        for upper in range(reach - len(text) >> 16, (reach >> 16) + 1):
            last = reach - (upper << 16)
            pattern, start = struct.pack("<h", upper), max(last - 0xFFFF, 0) + 3
            at = text.rfind(pattern, start, last + 5)
            while at >= 0:
                if text[at - 3] == 0xE8 and text[at - 2] | text[at - 1] << 8 == last - at + 3:
                    yield base + at - 3
                at = text.rfind(pattern, start, at + 1)

    @cached_property
    def _text(self) -> bytes:
        return self._image.section_bytes(".text")

    def stores_to(self, instruction: Instruction, address: int) -> bool:
        name, operands, *_ = self._operations[instruction.encoding]
        return (
            bool(operands)
            and not name.startswith(("cmp", "test"))
            and self._address(instruction, operands[0], {}) == address
        )

    def jump_target(self, instruction: Instruction, values: Values) -> int | None:
        target = self._load(instruction, self._operations[instruction.encoding].operands[0], values)
        return target if isinstance(target, int) else None

    def step(self, instruction: Instruction, before: Values) -> Values:
        """The values after an instruction. Whatever it may change in other ways is forgotten."""
        if instruction.flow is Flow.CALL:
            return {key: value for key, value in before.items() if key not in _CALLER_SAVED}
        if instruction.flow is not Flow.NEXT:
            return before
        name, operands, written, _ = operation = self._operations[instruction.encoding]
        if name.startswith(("nop", "endbr")):
            return before
        values = before.copy()
        if not name.startswith(_LEAVES_FLAGS):
            values.pop(FLAGS, None)
        for register in written:
            values.pop(register, None)
        if name in ("push", "pop"):
            if isinstance(top := before.get("rsp"), StackAddress):
                values["rsp"] = StackAddress(top.offset + (8 if name == "pop" else -8))
                values.pop(top.offset - 8, None)
        elif name in ("cmp", "test"):
            left, right = (self._load(instruction, operand, before) for operand in operands)
            if isinstance(left, int) and isinstance(right, int):
                pair = (left, right) if name == "cmp" else (left & right, 0)
                values[FLAGS] = _compare(*pair, operands[0].size)
        elif operands:
            result = self._result(instruction, operation, before)
            self._store(instruction, operands[0], result, before, values)
        elif name == "cdqe" and isinstance(low := before.get("rax"), int):
            values["rax"] = (low & 0x7FFFFFFF) - (low & 0x80000000)
        return values

    def _result(
        self, instruction: Instruction, operation: Operation, values: Values
    ) -> Value | None:
        name, operands = operation.name, operation.operands
        if len(operands) != 2:
            return None
        if name == "lea":
            return self._address(instruction, operands[1], values)
        if name == "xor" and operation.repeats_operand:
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

    def _address(self, instruction: Instruction, operand: Location, values: Values) -> Value | None:
        index = values.get(operand.scaled) if operand.scaled else 0
        if operand.kind != "memory" or not isinstance(index, int):
            return None
        base: Value | None = 0
        if operand.register == "rip":
            base = instruction.next
        elif operand.register:
            base = values.get(operand.register)
        return self._offset(base, index * operand.scale + operand.number)

    def _load(self, instruction: Instruction, operand: Location, values: Values) -> Value | None:
        if operand.kind == "immediate":
            return operand.number
        value: Value | None = None
        if operand.kind == "register":
            value = values.get(operand.register)
        elif isinstance(address := self._address(instruction, operand, values), StackAddress):
            value = values.get(address.offset)
        elif isinstance(address, int) and address in self._image.section_range(".rodata"):
            value = int.from_bytes(self._image.read(address, operand.size), "little")
        return value & (1 << operand.size * 8) - 1 if isinstance(value, int) else value

    def _store(
        self,
        instruction: Instruction,
        operand: Location,
        value: Value | None,
        before: Values,
        values: Values,
    ) -> None:
        key: str | int
        if operand.kind == "register":
            key = operand.register
        elif isinstance(address := self._address(instruction, operand, before), StackAddress):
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
