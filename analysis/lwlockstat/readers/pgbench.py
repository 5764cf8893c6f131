"""pgbench's summary and progress lines. Its log files are in pgbench_log.py."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from lwlockstat.capture.base import FIRST_UNIX_TIME
from lwlockstat.capture.header import ServerInfo
from lwlockstat.capture.load import Load, LoadSlice
from lwlockstat.capture.records import Notice, Record
from lwlockstat.errors import LwlockstatError
from lwlockstat.readers.input_file import InputFile, imported_header, quoted

_NUMBER = r"(\d+(?:[.,]\d+)?)"
# The start of a line, and the pattern that the whole of such a line must match.
_FIELDS = {
    "number of clients:": ("clients", r"(\d+)"),
    "duration:": ("seconds", r"(\d+) s"),
    "number of transactions actually processed:": ("transactions", r"(\d+)(?:/\d+)?"),
    "number of failed transactions:": ("failed", r"(\d+) \(.*\)"),
    "latency average": ("latency_ms", rf"[=:] {_NUMBER} ms(?: \(.*\))?"),
    "tps =": ("tps", rf"{_NUMBER} \((?:including|excluding|without) [a-z ]+\)"),
}
_PROGRESS = re.compile(rf"progress: {_NUMBER} s, {_NUMBER} tps, lat (?:{_NUMBER}|-?nan) ms\b")
_BANNER = re.compile(r"pgbench \((\d[\w.]*)(?:.*, server (\d[\w.]*))?")
_ABORTED = re.compile(r"run was aborted|client \d+ (?:script \d+ )?aborted")


def _plain(line: str) -> str:
    """One spelling of a line, which may have been quoted in a mail."""
    return " ".join(line.lower().lstrip("> \t").split())


def _number(text: str) -> float:
    # pgbench follows the locale's decimal mark, and never groups digits.
    return float(text.replace(",", "."))


@dataclass
class _Run:
    first_line: int = 0
    values: dict[str, float] = field(default_factory=dict)
    # Each progress line's time, throughput and latency.
    progress: list[tuple[float, float, float | None]] = field(default_factory=list)
    server: ServerInfo | None = None
    aborted: bool = False

    def load(self) -> Load:
        values = self.values
        tps, transactions = values["tps"], values.get("transactions")
        seconds = values.get("seconds")
        if (seconds is None or self.aborted) and transactions and tps:
            seconds = transactions / tps
        return Load(
            clients=int(values["clients"]) if "clients" in values else None,
            seconds=seconds,
            transactions=None if transactions is None else int(transactions),
            tps=tps,
            latency_ms=values.get("latency_ms"),
        )

    def slices(self, started_at: float) -> Iterator[LoadSlice]:
        times = [at for at, _, _ in self.progress]
        previous = 0.0
        if times and times[0] >= FIRST_UNIX_TIME:
            if len(times) == 1:
                return
            # The run's start is not printed, but the lines come at a fixed period.
            started_at, previous = 0.0, times[0] - round(times[1] - times[0])
        for at, tps, latency_ms in self.progress:
            if (seconds := at - previous) > 0:
                yield LoadSlice(
                    started_at + previous, seconds, tps * seconds, latency_ms if tps else None
                )
            previous = at


def _runs(file: InputFile) -> Iterator[_Run]:
    """The runs in a file. Other lines, such as a shell's prompts, are not data."""
    run = _Run()
    for number, original in file.lines():
        line = _plain(original)
        start = next((start for start in _FIELDS if line.startswith(start)), None)
        banner = _BANNER.match(line)
        is_progress = line.startswith("progress: ")
        if _ABORTED.search(line) and ("tps" not in run.values or "run was" in line):
            run.aborted = True
        if not (start or banner or is_progress):
            continue
        # Up to 13 a run ends with two tps lines, and the second is what later versions print.
        if "tps" in run.values and not (start == "tps =" and "(excluding" in line):
            yield run
            run = _Run()
        elif start == "tps =" and "(excluding" in line:
            run.values.pop("tps", None)
        run.first_line = run.first_line or number
        if banner:
            version = banner[2] or banner[1]
            run.server = ServerInfo(version=version, major=int(re.split(r"\D", version)[0]))
        elif start:
            name, pattern = _FIELDS[start]
            if not (match := re.fullmatch(pattern, line.removeprefix(start).strip())):
                raise file.error(number, f"{quoted(original)} is not how pgbench prints this line")
            if name in run.values:
                raise _unfinished(file, run)
            run.values[name] = _number(match[1])
        elif match := _PROGRESS.match(line):
            latency_ms = _number(match[3]) if match[3] else None
            if run.progress and _number(match[1]) < run.progress[-1][0]:
                yield run
                run = _Run(number)
            run.progress.append((_number(match[1]), _number(match[2]), latency_ms))
        else:
            raise file.error(number, f"{quoted(original)} is not a whole progress line")
    yield run


def _unfinished(file: InputFile, run: _Run) -> LwlockstatError:
    return file.error(
        run.first_line,
        "the pgbench summary that starts here has no `tps =` line",
        "The run failed or the file is cut. Delete that summary, or repeat the run.",
    )


def recognises(file: InputFile) -> bool:
    starts = ("number of clients:", "tps = ", "number of transactions actually processed:")
    return any(line.startswith(starts) or _PROGRESS.match(line) for line in map(_plain, file.head))


def read(file: InputFile) -> Iterator[Record]:
    """A header for each run, so that a file of appended runs makes a scaling table."""
    for run in _runs(file):
        if run.values and "tps" not in run.values:
            raise _unfinished(file, run)
        if not run.values and not run.progress:
            continue
        load = run.load() if run.values else None
        # With a client count, an aborted run's progress lines would stand in for its result.
        clients = load.clients if load and not run.aborted else None
        labels = {"clients": str(clients)} if clients else {}
        yield imported_header("pgbench", labels=labels, server=run.server)
        where = f"{file.name}, line {run.first_line}"
        if run.aborted:
            yield Notice(None, f"{where}: clients aborted, so this run's result is left out")
        elif load:
            yield load
        if failed := int(run.values.get("failed", 0)):
            yield Notice(None, f"{where}: {failed} transactions failed and are not counted")
        yield from run.slices(0.0)


def _last_run(output: str) -> _Run:
    runs = list(_runs(InputFile("pgbench's output", io.BytesIO(output.encode()))))
    return next((run for run in reversed(runs) if run.values or run.progress), runs[-1])


def parse_summary(output: str) -> Load | None:
    """The result of the last run in pgbench's output, or None if it has none."""
    run = _last_run(output)
    return run.load() if "tps" in run.values else None


def parse_progress(output: str, started_at: float = 0.0) -> list[LoadSlice]:
    """The progress lines. `started_at` places those printed without --progress-timestamp."""
    return list(_last_run(output).slices(started_at))
