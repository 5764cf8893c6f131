"""Typed access to one BPF map."""

import errno
import struct
from collections.abc import Iterator
from typing import Any

from lwlockstat_probes.ebpf.abi import address_of, ffi
from lwlockstat_probes.ebpf.syscalls import bpf

_LOOKUP, _UPDATE, _DELETE, _NEXT_KEY, _LOOKUP_BATCH = 1, 2, 3, 4, 24
_NO_EXIST = 1
_ELEMENT = struct.Struct("<I4xQQQ")
_BATCH = struct.Struct("<QQQQIIQQ")
_BATCH_ROOM = 64
_ENOTSUPP = 524


class Map:
    """Keys and values are cffi data. A per-CPU value is an array of `copies`."""

    def __init__(self, fd: int, key_type: str, value_type: str, copies: int | None = None) -> None:
        self._fd = fd
        self._key_type = key_type
        self._value_type = value_type if copies is None else f"{value_type}[{copies}]"
        self._can_batch = True

    def copy_key(self, key: Any) -> Any:
        return ffi.new(f"{self._key_type} *", key)

    def _new_values(self, count: int) -> Any:
        return ffi.new(ffi.getctype(self._value_type, f"[{count}]"))

    def _element(self, command: int, key: Any, other: Any, flags: int = 0) -> bool:
        try:
            bpf(
                command,
                bytearray(_ELEMENT.pack(self._fd, address_of(key), address_of(other), flags)),
            )
        except (FileNotFoundError, FileExistsError):
            return False
        return True

    def lookup(self, key: Any) -> Any | None:
        """An array of one value, which owns the memory."""
        value = self._new_values(1)
        return value if self._element(_LOOKUP, self.copy_key(key), value) else None

    def store(self, key: Any, value: Any, *, replace: bool = True) -> bool:
        """`value` is a pointer."""
        return self._element(_UPDATE, self.copy_key(key), value, 0 if replace else _NO_EXIST)

    def delete(self, key: Any) -> None:
        self._element(_DELETE, self.copy_key(key), ffi.NULL)

    def items(self) -> Iterator[tuple[Any, Any]]:
        """Each pair points into a buffer that is reused, so copy what must outlive its turn."""
        if self._can_batch:
            try:
                yield from self._batches()
                return
            except OSError as error:
                # Batches need Linux 5.6.
                if error.errno not in (errno.EINVAL, _ENOTSUPP):
                    raise
                self._can_batch = False
        for key in self._keys():
            if (value := self.lookup(key[0])) is not None:
                yield key[0], value[0]

    def _batches(self) -> Iterator[tuple[Any, Any]]:
        # A batch must hold a whole hash bucket.
        room = _BATCH_ROOM
        keys, values = ffi.new(f"{self._key_type}[{room}]"), self._new_values(room)
        position, resume, more = ffi.new("uint64_t *"), 0, True
        while more:
            pointers = resume, address_of(position), address_of(keys), address_of(values)
            attributes = bytearray(_BATCH.pack(*pointers, room, self._fd, 0, 0))
            try:
                bpf(_LOOKUP_BATCH, attributes)
            except FileNotFoundError:
                more = False
            resume = address_of(position)
            for index in range(_BATCH.unpack(attributes)[4]):
                yield keys[index], values[index]

    def _keys(self) -> list[Any]:
        # A key that is deleted meanwhile restarts the walk, so repeats are dropped.
        found: dict[bytes, Any] = {}
        key = ffi.NULL
        while self._element(_NEXT_KEY, key, following := ffi.new(f"{self._key_type} *")):
            key = found[bytes(ffi.buffer(following))] = following
        return list(found.values())

    def take(self, bank: int | None = None) -> Iterator[tuple[Any, Any]]:
        """The items of one bank, or all. They are deleted once the last has been yielded."""
        taken = []
        for key, value in self.items():
            head = getattr(key, "head", key)
            if bank is None or head.bank == bank:
                taken.append(self.copy_key(key))
                yield key, value
        for key in taken:
            self._element(_DELETE, key, ffi.NULL)

    def clear(self) -> None:
        for _ in self.take():
            pass
