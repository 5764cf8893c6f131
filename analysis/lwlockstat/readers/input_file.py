"""What every format's reader is given: one opened input, and the means to report its damage."""

import io
from collections.abc import Iterator
from functools import cached_property
from typing import IO

from lwlockstat.capture.header import FORMAT_VERSION, Header, Method, ServerInfo
from lwlockstat.errors import LwlockstatError
from lwlockstat.readers import streams

HEAD_BYTES = 1 << 16
MAX_LINE_CHARACTERS = 1 << 20


class InputFile:
    """An input after decompression and decoding. Read it once, by `lines` or by `binary`."""

    def __init__(self, name: str, stream: IO[bytes]) -> None:
        self.name = name
        # The compressed stream ended early. Known once the end has been read.
        self.cut_short = False
        # The line that `lines` gave last had no line end, so it may have been cut.
        self.unterminated = False
        raw = streams.decompressed(streams.chunks_of(stream), name, self._note_cut)
        self._chunks = streams.as_utf8(raw, name)

    def _note_cut(self) -> None:
        self.cut_short = True

    def start(self, size: int) -> bytes:
        """The first bytes, without using them up."""
        head, self._chunks = streams.peek(self._chunks, size)
        return head[:size]

    @cached_property
    def head(self) -> list[str]:
        """The first whole lines that are not blank, for recognising the format."""
        head = self.start(HEAD_BYTES)
        lines = head.splitlines()
        if len(head) == HEAD_BYTES:
            lines = lines[:-1] or lines
        return [text for line in lines if (text := _decode(line)).strip()]

    def binary(self) -> io.BufferedReader:
        """The content as UTF-8 bytes."""
        return streams.as_stream(self._chunks)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Every line with its number, and without its line end."""
        text = io.TextIOWrapper(self.binary(), encoding="utf-8", errors="surrogateescape")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
            if not line.endswith("\n"):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise self.error(number, "the line is over a million characters long")
                self.unterminated = True
            if not line.isascii():
                line = _decode(line.encode(errors="surrogateescape"))
            yield number, line.removesuffix("\n")

    def error(self, line: int, problem: str, hint: str | None = None) -> LwlockstatError:
        return line_error(self.name, line, problem, hint)


def line_error(name: str, line: int, problem: str, hint: str | None = None) -> LwlockstatError:
    return LwlockstatError(
        f"{name}, line {line}: {problem}", hint or "Correct or delete that line."
    )


def _decode(line: bytes) -> str:
    try:
        text = line.decode()
    except UnicodeDecodeError:
        text = line.decode("cp1252", errors="replace")
    # Files that were joined keep their byte-order marks.
    return text.replace("\ufeff", "")


def quoted(text: str) -> str:
    """Input as it may be shown in a message: short, and with control characters escaped."""
    text = text.strip()
    return repr(text if len(text) <= 60 else text[:57] + "...")


def imported_header(
    collector: str,
    *,
    labels: dict[str, str] | None = None,
    server: ServerInfo | None = None,
    commands: bool = False,
) -> Header:
    """The header for records that another program measured."""
    method = Method("imported", collector, commands=commands)
    return Header(FORMAT_VERSION, method, server=server, labels=labels or {})
