"""The server's machine code as a control-flow graph."""

from collections.abc import Callable, Iterable, Iterator

from lwlockstat_probes.binary.arm64 import Arm64
from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.instruction import Flow, Instruction
from lwlockstat_probes.binary.values import Values
from lwlockstat_probes.binary.x86 import X86

_NEVER_RETURN = ("errstart_cold", "proc_exit", "pg_re_throw", "ExceptionalCondition")
# ERROR is 20 in PostgreSQL 13 and 21 later, where 20 is a level that none of this code uses.
_LOWEST_ERROR_LEVEL = 20
# Far above PostgresMain, the largest function read, and a bound on a damaged binary.
_LARGEST_FUNCTION = 1 << 17


class UnexpectedCodeError(Exception):
    """The binary lacks something, or has it in a shape that is not understood."""


class Code:
    """Decodes whole functions from their first byte, so every address is a true instruction.

    That matters: a breakpoint in the middle of an instruction would corrupt the server.
    """

    def __init__(self, image: ElfImage) -> None:
        self.image = image
        self.machine = X86(image) if image.machine == "x86_64" else Arm64(image)
        self._functions: dict[int, list[Instruction]] = {}
        self._instructions: dict[int, Instruction] = {}
        self._call_sites: dict[str, list[Instruction]] = {}
        self._successors: dict[int, list[int]] = {}
        self._dead_ends: set[int] = set()
        self._text = image.section_range(".text")
        self._never_return = {image.address_of(name) for name in _NEVER_RETURN} - {None}

    def address_of(self, name: str) -> int:
        address = self.image.address_of(name)
        if address is None:
            raise UnexpectedCodeError(f"the binary has no symbol {name}")
        return address

    def is_static(self, address: int | None) -> bool:
        """Whether this is one of the server's own functions that it does not export."""
        return address is not None and address in self._text and address not in self.image.exported

    def function(self, address: int) -> list[Instruction]:
        """The instructions of the function around an address, without its cold part."""
        extent = self.image.function_at(address)
        if extent is None or len(extent) > _LARGEST_FUNCTION:
            raise UnexpectedCodeError(f"no unwind entry describes the code at {address:#x}")
        if extent.start not in self._functions:
            body = self._functions[extent.start] = list(self.machine.decode(extent))
            self._instructions.update((each.address, each) for each in body)
            self._dead_ends.update(self._find_dead_ends(body))
        return self._functions[extent.start]

    def _find_dead_ends(self, body: list[Instruction]) -> Iterator[int]:
        """Calls that never return. What follows them belongs to some other path."""
        errstart = self.image.address_of("errstart")
        for index, instruction in enumerate(body):
            if instruction.flow is not Flow.CALL:
                continue
            if instruction.target in self._never_return or instruction is body[-1]:
                yield instruction.address
            elif instruction.target == errstart:
                values: Values = {}
                for earlier in body[max(index - 4, 0) : index]:
                    values = self.machine.step(earlier, values) if earlier.flow is Flow.NEXT else {}
                level = values.get(self.machine.arguments[0])
                if isinstance(level, int) and level >= _LOWEST_ERROR_LEVEL:
                    yield instruction.address

    def at(self, address: int) -> Instruction:
        if address not in self._instructions:
            self.function(address)
        if address not in self._instructions:
            raise UnexpectedCodeError(f"no instruction starts at {address:#x}")
        return self._instructions[address]

    def successors(self, instruction: Instruction) -> list[int]:
        """Where control goes next within the function, stepping over calls."""
        if instruction.address not in self._successors:
            self._successors[instruction.address] = self._find_successors(instruction)
        return self._successors[instruction.address]

    def _find_successors(self, instruction: Instruction) -> list[int]:
        if instruction.flow in (Flow.RETURN, Flow.TRAP) or instruction.address in self._dead_ends:
            return []
        following = [] if instruction.flow is Flow.JUMP else [instruction.next]
        if instruction.flow in (Flow.JUMP, Flow.BRANCH) and instruction.target is not None:
            following.append(instruction.target)
        return [
            each
            for each in following
            if each in self._text and (each in self._instructions or self.image.function_at(each))
        ]

    def reachable(
        self, start: int, stop: Callable[[Instruction], bool] = lambda _: False
    ) -> list[Instruction]:
        """Nearest first. An instruction that satisfies `stop` is included but not passed."""
        found, seen = [self.at(start)], {start}
        for instruction in found:
            if not stop(instruction):
                fresh = [each for each in self.successors(instruction) if each not in seen]
                seen.update(fresh)
                found.extend(self.at(each) for each in fresh)
        return found

    def straight_line(self, start: int) -> list[Instruction]:
        """From an address up to and including the first call, jump, branch or return."""
        return self.reachable(start, lambda instruction: instruction.flow is not Flow.NEXT)

    def calls(self, instructions: Iterable[Instruction], name: str) -> list[Instruction]:
        target = self.address_of(name)
        return [each for each in instructions if each.flow is Flow.CALL and each.target == target]

    def call_sites(self, name: str) -> list[Instruction]:
        """Every direct call of an exported function, anywhere in the binary."""
        if name not in self._call_sites:
            places = self.machine.possible_calls(self.address_of(name))
            bodies = {}
            for place in sorted(places):
                if extent := self.image.function_at(place):
                    body = bodies[extent.start] = self.function(place)
                    # Decoding stops at an instruction that the disassembler does not know.
                    if not body or body[-1].next <= place:
                        raise UnexpectedCodeError(f"the call at {place:#x} could not be decoded")
            self._call_sites[name] = [
                call for body in bodies.values() for call in self.calls(body, name)
            ]
        return self._call_sites[name]
