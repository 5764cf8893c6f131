"""This tool's own captures."""

import re
from collections.abc import Iterator

from lwlockstat.capture.reader import parse_lines, read_capture
from lwlockstat.capture.records import Record
from lwlockstat.readers.input_file import InputFile

_AS_WRITTEN = b'{"type":"'
# After another program rewrote it, perhaps with its keys sorted.
_ANY_RECORD = re.compile(r'\s*\{.*"type"\s*:\s*"(?:header|interval|activity|load)"')


def _is_as_written(file: InputFile) -> bool:
    # Needs only a few bytes, so a live recording on a pipe is not kept waiting.
    return file.start(len(_AS_WRITTEN)) == _AS_WRITTEN


def recognises(file: InputFile) -> bool:
    return _is_as_written(file) or any(map(_ANY_RECORD.match, file.head[:5]))


def read(file: InputFile) -> Iterator[Record]:
    if _is_as_written(file):
        return read_capture(file.binary(), file.name)
    return parse_lines((line + "\n" for _, line in file.lines()), file.name)
