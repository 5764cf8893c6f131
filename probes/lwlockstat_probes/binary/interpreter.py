"""Evaluating the server's small accessor functions ourselves, against memory that we only read.

Tranche IDs, wait events and struct offsets change with every version, and stripping removes the
names of the statics. But exported functions such as pgstat_get_wait_event know all of that, and
interpreting their instructions gives the server's own answer. Nothing runs in the server.
"""

from collections.abc import Callable, Mapping
from typing import Any

import capstone

from lwlockstat_probes.binary.elf import ElfImage
from lwlockstat_probes.binary.interpreter_arm64 import Arm64
from lwlockstat_probes.binary.interpreter_core import (
    RETURN_ADDRESS,
    EvaluationError,
    Processor,
    Reader,
)
from lwlockstat_probes.binary.interpreter_x86 import X86

# Stands in for a function and gives its result, or None to end the evaluation there.
Substitute = Callable[[Processor], int | None]

_STEP_LIMIT = 5000
_LONGEST_INSTRUCTION = 15
_ARCHITECTURES: dict[str, tuple[type[Processor], int, int]] = {
    "x86_64": (X86, capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "aarch64": (Arm64, capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
# Every ereport and failed assertion begins with one of these.
_FAILURES = ("errstart", "errstart_cold", "ExceptionalCondition")


def _fail(_: Processor) -> int:
    raise EvaluationError("the function reports an error, or calls into a library")


class Interpreter:
    """Code comes from the file, where no breakpoint is planted. Addresses are run-time ones."""

    def __init__(self, image: ElfImage, load_bias: int) -> None:
        self.image = image
        self.load_bias = load_bias
        self._processor, architecture, mode = _ARCHITECTURES[image.machine]
        self._decoder = capstone.Cs(architecture, mode)
        self._decoder.detail = True
        self._decoded: dict[int, Any] = {}
        # Without the linker's stubs, which may still lead into the dynamic loader.
        self._code = image.section_range(".text")

    def address_of(self, name: str) -> int | None:
        address = self.image.address_of(name)
        return None if address is None else address + self.load_bias

    def call(
        self,
        function: str,
        *arguments: int,
        read: Reader,
        substitutes: Mapping[str, Substitute] | None = None,
        library: Substitute = _fail,
    ) -> Processor:
        """Evaluate a function and give the final state. Raises EvaluationError.

        `library` stands in for every function outside the binary.
        """
        at = self.address_of(function)
        if at is None:
            raise EvaluationError(f"the binary has no {function}")
        by_name = {**dict.fromkeys(_FAILURES, _fail), **(substitutes or {})}
        replaced = {self.address_of(name): each for name, each in by_name.items()}
        processor = self._processor(read)
        processor.registers.update(zip(processor.ARGUMENTS, arguments, strict=False))
        for _ in range(_STEP_LIMIT):
            if at == RETURN_ADDRESS:
                return processor
            instruction = None if at in replaced else self._instruction_at(at)
            if instruction is None:
                result = replaced.get(at, library)(processor)
                if result is None:
                    return processor
                processor.registers[processor.RESULT] = result
                at = processor.leave_function()
            else:
                target = processor.step(instruction)
                at = at + instruction.size if target is None else target
        raise EvaluationError(f"{function} did not return within {_STEP_LIMIT} instructions")

    def _instruction_at(self, address: int) -> Any:
        if address not in self._decoded:
            if address - self.load_bias not in self._code:
                return None
            code = self.image.read(address - self.load_bias, _LONGEST_INSTRUCTION)
            instruction = next(self._decoder.disasm(code, address, 1), None)
            if instruction is None:
                raise EvaluationError(f"no instruction at {address:#x}")
            self._decoded[address] = instruction
        return self._decoded[address]
