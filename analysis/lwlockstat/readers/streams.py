"""Turn a stream of bytes, compressed or not and in any common encoding, into UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO, Any

from lwlockstat.errors import LwlockstatError

Chunks = Iterator[bytes]

CHUNK_BYTES = 1 << 18
# A browser or a mailing-list archive sometimes compresses a compressed file again.
_MAX_LAYERS = 3

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class _ChunkStream(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size] = self._rest[:size]
        self._rest = self._rest[size:]
        return size


def as_stream(chunks: Chunks) -> io.BufferedReader:
    return io.BufferedReader(_ChunkStream(chunks), CHUNK_BYTES)


def chunks_of(stream: IO[bytes] | io.BufferedIOBase) -> Chunks:
    # read1 returns what has arrived, so that a pipe from a live recording does not stall.
    read = getattr(stream, "read1", stream.read)
    return iter(lambda: read(CHUNK_BYTES), b"")


def peek(chunks: Chunks, size: int) -> tuple[bytes, Chunks]:
    """At least `size` leading bytes, unless there are fewer, and the stream from its start."""
    head = b""
    while len(head) < size and (chunk := next(chunks, None)) is not None:
        head += chunk
    return head, chain([head], chunks)


def _unzstd(chunks: Chunks) -> Chunks:
    try:
        import zstandard
    except ImportError:
        raise LwlockstatError(
            "the file is compressed with zstd, and the zstandard package is not installed",
            "Install lwlockstat[zstd], or pipe the file through `zstd -dc`.",
        ) from None
    # The library's own stream reader takes a cut frame for the end of the file.
    frame = None
    stream = as_stream(chunks)
    while data := stream.read1(4096):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            try:
                yield frame.decompress(data)
            except zstandard.ZstdError as error:
                raise OSError(str(error)) from None
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame is not None:
        raise EOFError


_DECOMPRESSORS: dict[bytes, Callable[[Chunks], Chunks]] = {
    b"\x1f\x8b": lambda chunks: chunks_of(gzip.GzipFile(fileobj=as_stream(chunks))),
    b"BZh": lambda chunks: chunks_of(bz2.BZ2File(as_stream(chunks))),
    b"\xfd7zXZ\x00": lambda chunks: chunks_of(lzma.LZMAFile(as_stream(chunks))),  # noqa: SIM115
    b"\x28\xb5\x2f\xfd": _unzstd,
}


def _guarded(chunks: Chunks, name: str, on_cut: Callable[[], None]) -> Chunks:
    try:
        yield from chunks
    except EOFError:
        on_cut()
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise LwlockstatError(
            f"{name}: the compressed data is damaged ({error})", "Copy the file again."
        ) from None


def decompressed(chunks: Chunks, name: str, on_cut: Callable[[], None]) -> Chunks:
    """Undo any compression. A stream that ends early gives what it has, and calls `on_cut`."""
    for _ in range(_MAX_LAYERS):
        head, chunks = peek(chunks, 6)
        undo = next((f for magic, f in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        if undo is None:
            break
        chunks = _guarded(undo(chunks), name, on_cut)
    return chunks


def _wide_encoding(head: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, mostly-ASCII UTF-16 shows as a NUL in every other byte.
    even, odd = head[0:64:2], head[1:64:2]
    if len(odd) >= 4:
        if odd.count(0) > 0.8 * len(odd) and even.count(0) < 0.2 * len(even):
            return "utf-16-le"
        if even.count(0) > 0.8 * len(even) and odd.count(0) < 0.2 * len(odd):
            return "utf-16-be"
    return None


def _transcoded(chunks: Chunks, encoding: str, name: str) -> Chunks:
    try:
        for text in codecs.iterdecode(chunks, encoding):
            yield text.encode()
    except UnicodeError as error:
        raise LwlockstatError(
            f"{name}: the file starts as {encoding.upper()} but does not go on so ({error})",
            "It may be cut, or joined from files in different encodings. Save it as UTF-8.",
        ) from None


def as_utf8(chunks: Chunks, name: str) -> Chunks:
    """The text as UTF-8 without a byte-order mark. Single-byte encodings pass unchanged."""
    head, chunks = peek(chunks, 64)
    if encoding := _wide_encoding(head):
        return _transcoded(chunks, encoding, name)
    return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
