"""The compiled programs keep to the instructions of the oldest supported kernel."""

import struct

import pytest
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from lwlockstat_probes.ebpf.abi import OBJECTS

ATOMIC_OPCODES, PLAIN_ADD = (0xC3, 0xDB), 0


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_only_atomic_operation_is_add(machine):
    with (OBJECTS / f"{machine}.bpf.o").open("rb") as file:
        sections = ELFFile(file).iter_sections()
        code = b"".join(s.data() for s in sections if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
    instructions = struct.iter_unpack("<B3xi", code)
    assert {kind for opcode, kind in instructions if opcode in ATOMIC_OPCODES} == {PLAIN_ADD}
