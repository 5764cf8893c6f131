"""One decoded instruction, in terms that hold for x86-64 and arm64."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


class Flow(Enum):
    NEXT = auto()
    CALL = auto()
    JUMP = auto()
    BRANCH = auto()
    RETURN = auto()
    TRAP = auto()


@dataclass(frozen=True, slots=True)
class Condition:
    """When a branch is taken, as a truth table that a BPF program can index.

    The index is the packed flags or, when `register` is set, whether `register & mask` is nonzero.
    """

    taken: int
    register: str | None = None
    mask: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    address: int
    size: int
    flow: Flow
    # Of a direct call, jump or branch.
    target: int | None
    condition: Condition | None
    # Whether the kernel emulates it under a uprobe. If not, it single-steps: ten times the cost.
    emulated: bool
    # Capstone's own object, for operands.
    detail: Any

    @property
    def next(self) -> int:
        return self.address + self.size
