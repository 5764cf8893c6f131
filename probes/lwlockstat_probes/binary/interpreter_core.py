"""What the x86-64 and arm64 interpreters share: registers, flags, and copy-on-write memory."""

from collections.abc import Callable
from typing import Any, NamedTuple

# Reads an address and a size; None where nothing is mapped.
Reader = Callable[[int, int], bytes | None]

# Outside the user address space of both architectures.
STACK_TOP = 0x7100_0000_0000_0000
RETURN_ADDRESS = 0x7200_0000_0000_0000
_STACK = range(STACK_TOP - (1 << 20), STACK_TOP + 4096)


class EvaluationError(Exception):
    """The code did something that the interpreter cannot follow."""


class Access(NamedTuple):
    address: int
    size: int


def truncate(value: int, bits: int) -> int:
    return value & (1 << bits) - 1


def signed(value: int, bits: int) -> int:
    value = truncate(value, bits)
    return value - (1 << bits) if value >> bits - 1 else value


def rotate_right(value: int, count: int, bits: int) -> int:
    count %= bits
    return truncate(value >> count | value << bits - count, bits)


class Processor:
    """One evaluation. Stores stay in this object, and never reach the process that is read.

    Vector registers are not modelled: what they store is unknown, and loading it is an error.
    """

    ARGUMENTS: tuple[str, ...]
    RESULT: str

    def __init__(self, read: Reader) -> None:
        self._read = read
        self.registers: dict[str, int] = {}
        self.written: dict[int, int | None] = {}
        # In order, leaving out the stack.
        self.loads: list[Access] = []
        self.stores: list[Access] = []
        self.negative = self.zero = self.carry = self.overflow = False

    def step(self, instruction: Any) -> int | None:
        """Execute a capstone instruction. Return its target if it branches."""
        raise NotImplementedError

    def leave_function(self) -> int:
        """Do what a return instruction does, and give the address to go on from."""
        raise NotImplementedError

    def argument(self, index: int) -> int:
        return self.registers.get(self.ARGUMENTS[index], 0)

    @property
    def result(self) -> int:
        return self.registers.get(self.RESULT, 0)

    def load(self, address: int, size: int) -> int:
        data: bytes | None = bytes(size)
        if address not in _STACK:
            self.loads.append(Access(address, size))
            data = self._read(address, size)
        if data is None:
            raise EvaluationError(f"nothing is mapped at {address:#x}")
        value = 0
        for index in range(size):
            byte = self.written.get(address + index, data[index])
            if byte is None:
                raise EvaluationError("a value came from a vector register")
            value |= byte << 8 * index
        return value

    def store(self, address: int, size: int, value: int | None) -> None:
        if address not in _STACK:
            self.stores.append(Access(address, size))
        for index in range(size):
            self.written[address + index] = None if value is None else value >> 8 * index & 255

    def logic(self, value: int, bits: int) -> int:
        """Set the flags as a bitwise operation does."""
        value = truncate(value, bits)
        self.negative, self.zero = bool(value >> bits - 1), value == 0
        self.carry = self.overflow = False
        return value

    def add(self, left: int, right: int, carry: int, bits: int) -> int:
        """Add, and set the flags. Subtraction is left + ~right + 1."""
        total = truncate(left, bits) + truncate(right, bits) + carry
        value = self.logic(total, bits)
        self.carry = total != value
        self.overflow = signed(left, bits) + signed(right, bits) + carry != signed(value, bits)
        return value
