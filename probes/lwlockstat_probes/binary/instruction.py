"""One decoded instruction, in terms that hold for x86-64 and arm64."""

from dataclasses import dataclass
from enum import Enum, auto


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


# Not frozen, which would triple the cost of making the thousands that a plan needs.
@dataclass(slots=True, eq=False)
class Instruction:
    address: int
    encoding: bytes
    flow: Flow
    # Of a direct call, jump or branch.
    target: int | None
    condition: Condition | None
    # Whether the kernel emulates it under a uprobe. If not, it single-steps: ten times the cost.
    emulated: bool

    @property
    def next(self) -> int:
        return self.address + len(self.encoding)
