"""What later versions must keep. To pin additions: python -m tests.compatibility.pinned"""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from enum import Enum
from pathlib import Path

from msgspec import inspect as schema

import lwlockstat
from lwlockstat.capture.records import Record
from lwlockstat_cli.metrics import families
from lwlockstat_probes.collectors.script_files import all_scripts
from release.manual import command_contexts

CAPTURES = Path(__file__).with_name("captures")
NAMES = Path(__file__).with_name("public_names.txt")
# In every fixture, one backend waited this many times for this lock, 0.2 s or more each time.
CONTENDED, WAITS = "test_alpha", 7


def captures() -> list[Path]:
    return sorted(CAPTURES.glob("*.jsonl.gz"))


def exact_values(capture: Path) -> dict[str, object]:
    """Sums that the file alone decides, however a later version corrects or estimates."""
    summary = lwlockstat.load(capture, options=lwlockstat.ReportOptions(raw=True))
    values = {}
    for table, key, measures in (
        ("locks", "lock", ("wait_count", "wait_ms", "acquire_count", "hold_count", "hold_ms")),
        ("waits", "wait_event", ("samples",)),
        ("blame", "lock", ("wait_ms",)),
    ):
        for row in lwlockstat.build_table(table, summary).rows:
            for measure in measures:
                if row[key] == CONTENDED and row[measure] is not None and measure not in row.marks:
                    name = f"{table}.{measure}"
                    values[name] = values.get(name, 0) + row[measure]
    return values


def public_names() -> set[str]:
    scripts = (f"script {name}" for name in all_scripts())
    return {*_commands(), *_columns(), *_metrics(), *_python(), *_capture_fields(), *scripts}


def _commands() -> Iterator[str]:
    for context in command_contexts():
        command = f"command {context.command_path}"
        yield command
        for parameter in context.command.get_params(context):
            if parameter.param_type_name == "argument":
                yield f"{command} ARGUMENT"
                continue
            for flag in (*parameter.opts, *parameter.secondary_opts):
                yield f"{command} {flag}" if parameter.is_flag else f"{command} {flag} VALUE"
                for choice in _choices(parameter.get_help_record(context)):
                    yield f"{command} {flag}={choice}"


def _choices(help_record: tuple[str, str] | None) -> list[str]:
    """As --help lists them: `<a|b>` after the flag, or `One of: a, b.` in its text."""
    usage, text = help_record or ("", "")
    listed = re.search(r"[<\[]([\w-]+(?:\|[\w-]+)+)", usage) or re.search(r" of: ([^.]+)", text)
    return re.split(r"\||, ", listed[1]) if listed else []


def _columns() -> Iterator[str]:
    for summary in map(lwlockstat.load, captures()):
        for name in lwlockstat.TABLES:
            for column in lwlockstat.build_table(name, summary).data_columns():
                yield f"column {name}.{column.name}"


def _metrics() -> Iterator[str]:
    for family in vars(families).values():
        if isinstance(family, families.Family):
            yield f"metric {family.name} {family.kind}"
            yield from (f"metric {family.name} label {label}" for label in family.labels)


def _python() -> Iterator[str]:
    for name in lwlockstat.__all__:
        value, prefix = getattr(lwlockstat, name), f"python {name}"
        yield prefix
        if inspect.isfunction(value):
            for number, parameter in enumerate(inspect.signature(value).parameters.values()):
                place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else number
                yield f"{prefix}({place}: {parameter.name})"
        elif dataclasses.is_dataclass(value) and value is not lwlockstat.Summary:
            yield from (f"{prefix}.{field.name}" for field in dataclasses.fields(value))
        elif inspect.isclass(value) and issubclass(value, Enum):
            yield from (f"{prefix}.{member.name}={member.value}" for member in value)
    error = lwlockstat.LwlockstatError("")
    for instance, name in ((lwlockstat.Summary(), "add"), (error, "message"), (error, "hint")):
        if hasattr(instance, name):
            yield f"python {type(instance).__name__}.{name}"


def _capture_fields() -> Iterator[str]:
    """A reader skips fields that it does not know, so a renamed one would vanish silently."""
    for record in schema.type_info(Record).types:
        yield from _fields(f"capture {record.tag}", record)


def _fields(prefix: str, kind: schema.Type) -> Iterator[str]:
    if isinstance(kind, schema.StructType):
        for field in kind.fields:
            yield f"{prefix}.{field.encode_name}"
            yield from _fields(f"{prefix}.{field.encode_name}", field.type)
    inner = [getattr(kind, name, None) for name in ("item_type", "value_type")]
    for each in filter(None, (*inner, *getattr(kind, "types", ()))):
        yield from _fields(prefix, each)


if __name__ == "__main__":
    kept = NAMES.read_text().splitlines() if NAMES.exists() else []
    NAMES.write_text("".join(f"{name}\n" for name in sorted(public_names().union(kept))))
