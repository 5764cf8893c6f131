"""What is known about registers and stack slots at one point of a function."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Argument:
    """The value that the function was called with."""

    index: int


@dataclass(frozen=True, slots=True)
class StackAddress:
    """Relative to the stack pointer at the function's entry."""

    offset: int


Value = int | Argument | StackAddress
# Keyed by register name, or by a stack slot's offset. What is absent is unknown.
Values = dict[str | int, Value]

# The pseudo-register that holds the packed flags of a comparison between known numbers.
FLAGS = "flags"
