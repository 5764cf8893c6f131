"""Writes captures: JSON Lines, one record a line."""

from typing import Protocol

import msgspec

from lwlockstat.capture.records import Record


class ByteSink(Protocol):
    def write(self, data: bytes, /) -> int | None: ...

    def flush(self) -> object: ...


class CaptureWriter:
    """Appends records to a binary stream, which the caller opens and closes.

    Each record is written whole and flushed, so a killed recorder cuts at most its last line.
    """

    def __init__(self, stream: ByteSink) -> None:
        self._stream = stream
        self._encoder = msgspec.json.Encoder()

    def write(self, record: Record) -> int:
        """Return the number of bytes written. A full disk or a closed pipe raises OSError."""
        line = self._encoder.encode(record) + b"\n"
        rest = line
        while rest:
            # An unbuffered stream may take only a part, and reports the error on the next call.
            taken = self._stream.write(rest)
            if not taken:
                raise BlockingIOError("the capture's stream accepts no data")
            rest = rest[taken:]
        self._stream.flush()
        return len(line)
