"""The formats that can be read, in the order in which they are tried."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from lwlockstat.capture.records import Record
from lwlockstat.readers import (
    native,
    pgbench,
    pgbench_log,
    psql_watch,
    saved_tables,
    script_output,
    study_2008,
)
from lwlockstat.readers.input_file import InputFile


@dataclass(frozen=True)
class Format:
    name: str
    # Looks at `file.head` or `file.start` only, which leaves the file unread.
    recognises: Callable[[InputFile], bool]
    # The first record is a Header.
    read: Callable[[InputFile], Iterator[Record]]
    # Written by `report`, so it would count twice beside the captures that it came from.
    is_report: bool = False


CAPTURE = Format("a capture", native.recognises, native.read)
PGBENCH_LOG = Format("a pgbench log", pgbench_log.recognises, pgbench_log.read)

FORMATS = (
    CAPTURE,
    Format("a bpftrace or DTrace script's output", script_output.recognises, script_output.read),
    Format("pgbench's output", pgbench.recognises, pgbench.read),
    PGBENCH_LOG,
    Format("the 2008 script's output", study_2008.recognises, study_2008.read),
    Format("a table saved as CSV", saved_tables.recognises, saved_tables.read, is_report=True),
    Format("psql's wait events", psql_watch.recognises, psql_watch.read),
)


def detect(file: InputFile) -> Format | None:
    return next((format for format in FORMATS if format.recognises(file)), None)
