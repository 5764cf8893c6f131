"""Paul van den Bogaard's published figures follow from his base columns."""

import csv
from pathlib import Path

import pytest

from lwlockstat.capture.interval import ClientTotals, CommandRow, Timing
from lwlockstat.capture.load import Load
from tests.support.synthetic import MS, header, interval, lock_row, table_of

SAMPLES = Path(__file__).parents[1] / "readers" / "samples"


def published(name):
    with (SAMPLES / name).open() as stream:
        return list(csv.DictReader(stream))


def assert_to_the_last_place(row, printed, names):
    for name in names:
        unit = 10 ** -len(printed[name].partition(".")[2])
        assert row[name] == pytest.approx(float(printed[name]), abs=unit), name


def imported():
    made = header("imported", major=8)
    made.method.probe_cost = None
    return made


def test_the_lock_table():
    printed = published("locks-64-users.csv")
    rows = [
        lock_row(
            f"lock {each['lock_id']}",
            int(each["lock_id"]),
            {"S": "shared", "E": "exclusive"}[each["code"][0]],
            each["code"][1],
            **{
                measure: Timing(int(each[f"{measure}_count"]), int(each[f"{measure}_ms"]) * MS)
                for measure in ("hold", "acquire", "wait")
            },
        )
        for each in reversed(printed)
    ]
    table = table_of("locks", [imported(), interval(0, *rows)], study=True, min_count=100_000)
    assert [row["wait_ms"] for row in table.rows] == [int(each["wait_ms"]) for each in printed]
    by_key = {(str(row["lock_id"]), row["code"]): row for row in table.rows}
    for each in printed:
        assert_to_the_last_place(by_key[each["lock_id"], each["code"]], each, list(each)[2:])


def test_the_helicopter_table():
    def run(each):
        def timing(step, count):
            return Timing(int(each[count]), int(each[f"{step}_s"]) * 1000 * MS)

        wait = timing("wait", "wait_count")
        commands = [
            CommandRow("pgstat", "-", timing("pgstat", "pgstat_count")),
            *(CommandRow(step, "E", timing(step, "command_count")) for step in ("read", "handle")),
        ]
        hour = interval(0, commands=commands, clients=ClientTotals(wait.count, wait.total_ns))
        hour.seconds = 3600
        tps, latency_ms = int(each["tpm"]) / 60, float(each["response_s"]) * 1000
        return [imported(), hour, Load(int(each["clients"]), tps=tps, latency_ms=latency_ms)]

    printed = published("helicopter.csv")
    table = table_of("helicopter", *map(run, reversed(printed)))
    assert [column.name for column in table.columns[:15]] == list(printed[0])
    for row, each in zip(table.rows, printed, strict=True):
        assert_to_the_last_place(row, each, each)
    assert table.rows[0]["approx_cpu_avg_ms"] == pytest.approx(0.47, abs=0.01)
    assert table.rows[0]["cpu_s"] is None
