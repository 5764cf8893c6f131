"""Captures of earlier versions still open, and no public name has gone."""

import json
from pathlib import Path

import pytest

import lwlockstat
from lwlockstat_probes.collectors.choose import COLLECTORS
from tests.compatibility.pinned import NAMES, WAITS, captures, exact_values, public_names

each_capture = pytest.mark.parametrize("capture", captures(), ids=lambda path: path.name)


def test_no_public_name_has_gone() -> None:
    pinned = set(NAMES.read_text().splitlines())
    assert "column locks.wait_ms" in pinned
    assert sorted(pinned - public_names()) == []


def test_every_collector_has_a_fixture() -> None:
    present = {path.name.removesuffix(".jsonl.gz").split("-")[1] for path in captures()}
    assert present >= {*COLLECTORS, "sql"}


@each_capture
def test_a_capture_gives_the_values_that_it_always_gave(capture: Path) -> None:
    pinned = json.loads(
        capture.with_name(capture.name.replace("jsonl.gz", "values.json")).read_text()
    )
    values = exact_values(capture)
    assert {name: values.get(name) for name in pinned} == pytest.approx(pinned)
    if "sql" in capture.name:
        assert values["waits.samples"] >= WAITS
    else:
        assert values["locks.wait_count"] == WAITS
        assert values["locks.wait_ms"] >= WAITS * 200


@each_capture
def test_a_capture_renders_in_every_table(capture: Path) -> None:
    summary = lwlockstat.load(capture)
    for name in lwlockstat.TABLES:
        table = lwlockstat.build_table(name, summary)
        assert lwlockstat.render_table(table, "text").strip()
        header = lwlockstat.render_table(table, "csv").splitlines()[0].split(",")
        assert {column.name for column in table.data_columns()} <= set(header)
