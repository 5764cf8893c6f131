"""Symbols, function boundaries and USDT notes of an ELF file."""

import mmap
import os
import re
import struct
import weakref
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from lwlockstat.errors import LwlockstatError

_SYMBOL = struct.Struct("<IBBHQQ")
_STT_OBJECT, _STT_FUNC = 1, 2
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
# Version 1, with a 4-byte count and a table of 4-byte offsets: what every linker writes.
_EH_FRAME_HDR = bytes([1, 0x1B, 0x03, 0x3B])


@dataclass(frozen=True, slots=True)
class Symbol:
    address: int
    size: int
    is_function: bool
    is_global: bool


@dataclass(frozen=True, slots=True)
class UsdtProbe:
    name: str
    address: int
    # 0 when the probe has none.
    semaphore: int
    arguments: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Segment:
    address: int
    offset: int
    size: int
    executable: bool


class ElfImage:
    """All addresses are link-time ones; add the process's load bias to get run-time ones."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._handle = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._handle)
            self._data = mmap.mmap(self._handle, 0, prot=mmap.PROT_READ)
            elf: Any = ELFFile(self._data)  # type: ignore[arg-type]
            machine = elf["e_machine"]
            self._sections = {section.name: section for section in elf.iter_sections()}
            self.segments = [
                Segment(each["p_vaddr"], each["p_offset"], each["p_filesz"], each["p_flags"] & 1)
                for each in elf.iter_segments("PT_LOAD")
            ]
        except (OSError, ValueError, ELFError) as error:
            raise LwlockstatError(
                f"cannot read {path} as an ELF binary: {error}",
                "Run as root, and check that the server is still running.",
            ) from error
        if machine not in _MACHINES or elf.elfclass != 64 or not elf.little_endian:
            raise LwlockstatError(
                f"{path} is built for {machine}", "Only x86-64 and arm64 servers can be traced."
            )
        self.machine = _MACHINES[machine]

    @property
    def pinned_path(self) -> str:
        """Names the very file that was read, even if `path` has come to name another."""
        return f"/proc/self/fd/{self._handle}"

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        """Defined functions and variables. A stripped server still exports its global ones."""
        # pyelftools takes over a second for the server's 20,000 symbols.
        found = {}
        for table, strings in ((".symtab", ".strtab"), (".dynsym", ".dynstr")):
            names = self.section_bytes(strings)
            entries = self.section_bytes(table)
            entries = entries[: len(entries) - len(entries) % _SYMBOL.size]
            for name_at, info, _, section, address, size in _SYMBOL.iter_unpack(entries):
                if section and info & 15 in (_STT_OBJECT, _STT_FUNC):
                    name = names[name_at : names.find(b"\0", name_at)].decode(errors="replace")
                    found[name] = Symbol(address, size, info & 15 == _STT_FUNC, info >> 4 != 0)
        return found

    def address_of(self, name: str) -> int | None:
        symbol = self.symbols.get(name)
        return symbol.address if symbol else None

    def section_bytes(self, name: str) -> bytes:
        section = self._sections.get(name)
        if section is None or section["sh_type"] == "SHT_NOBITS":
            return b""
        return self._data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]

    def section_range(self, name: str) -> range:
        section = self._sections.get(name)
        if section is None:
            return range(0)
        return range(section["sh_addr"], section["sh_addr"] + section["sh_size"])

    def file_offset(self, address: int) -> int | None:
        for segment in self.segments:
            if segment.address <= address < segment.address + segment.size:
                return address - segment.address + segment.offset
        return None

    def read(self, address: int, size: int) -> bytes:
        """Bytes as they are in the file, before relocation; empty outside it."""
        offset = self.file_offset(address)
        return b"" if offset is None else self._data[offset : offset + size]

    def find_all(self, pattern: bytes, section: str) -> list[int]:
        """The addresses in a section at which these bytes occur."""
        data, base = self.section_bytes(section), self.section_range(section).start
        found, at = [], data.find(pattern)
        while at >= 0:
            found.append(base + at)
            at = data.find(pattern, at + 1)
        return found

    @cached_property
    def _unwind_table(self) -> tuple[memoryview, memoryview]:
        table = self.section_bytes(".eh_frame_hdr")
        if table[:4] != _EH_FRAME_HDR or len(table) % 8 != 4:
            table = b""
        offsets = memoryview(table[12:]).cast("i")
        return offsets[::2], offsets[1::2]

    def function_at(self, address: int) -> range | None:
        """The extent of the function around an address, from the unwind tables.

        Those survive stripping and cover static functions too.
        """
        base = self.section_range(".eh_frame_hdr").start
        starts, entries = self._unwind_table
        index = bisect_right(starts, address - base) - 1
        if index < 0:
            return None
        start = base + starts[index]
        size = int.from_bytes(self.read(base + entries[index] + 12, 4), "little")
        return range(start, start + size) if address < start + size else None

    def _notes(self, section: str) -> list[bytes]:
        data, at, descriptions = self.section_bytes(section), 0, []
        while at + 12 <= len(data):
            name_size, size, _ = struct.unpack_from("<III", data, at)
            at += 12 + (name_size + 3 & ~3)
            descriptions.append(data[at : at + size])
            at += size + 3 & ~3
        return descriptions

    @cached_property
    def build_id(self) -> str | None:
        return next((note.hex() for note in self._notes(".note.gnu.build-id")), None)

    @cached_property
    def usdt_probes(self) -> list[UsdtProbe]:
        """The probes of the `postgresql` provider, one for each site."""
        probes = []
        for note in self._notes(".note.stapsdt"):
            texts = note[24:].decode(errors="replace").split("\0")
            if len(texts) >= 3 and texts[0] == "postgresql":
                address, _, semaphore = struct.unpack_from("<QQQ", note)
                probes.append(
                    UsdtProbe(
                        texts[1], address, semaphore, tuple(re.split(r" (?=-?\d+@)", texts[2]))
                    )
                )
        return probes
