import pytest

from lwlockstat.errors import LwlockstatError
from tests.support.importing import SAMPLES, summary_from, table_from, table_in
from tests.support.synthetic import cells

SAMPLE = SAMPLES / "study-2008.txt"
WALL = "WALL: 60000 millisec\n"


def test_cycles_are_summed_under_8_3s_names():
    columns = "lock", "code", "hold_count", "hold_ms", "wait_count", "wait_ms", "acquire_nowait_ms"
    assert cells(table_from("locks", SAMPLE), *columns) == [
        ("ProcArray", "EE", 3000, 66, 400, 1400, 100),
        ("ProcArray", "SS", 50, 2, 0, 0, 1),
        ("dynamic", "S-", 7, 1, 0, 0, 0),
    ]
    assert cells(table_from("commands", SAMPLE), "phase", "count", "handle_ms", "ready_ms") == [
        ("E", 1000, 3000, None),
        ("-", None, None, 8),
    ]


def test_maxima_merge_by_maximum_and_averages_by_waits_also_across_files(tmp_path):
    for number, cycle in enumerate(SAMPLE.read_text().split("\n\n")):
        (tmp_path / f"cycle{number}").write_text(cycle)
    for path in (SAMPLE, tmp_path):
        table = table_from("queues", path)
        assert cells(table, "queue_max", "queue_avg", "retries_max", "retries_avg") == [
            (9, (2 * 100 + 6 * 300) / 400, 5, (1 * 100 + 3 * 300) / 400)
        ]


@pytest.mark.parametrize(("given", "phase"), [("-", "-"), (" ", "-"), ("\0", "-"), ("d", "d")])
def test_phase_may_be_blank_and_keeps_its_case(given, phase):
    table = table_in("locks", f"{WALL}cw 8 0 {given} 5\ntw 8 0 {given} 1,200\n")
    assert cells(table, "lock", "phase", "wait_ms", "hold_ms") == [("WALWrite", phase, 1200, None)]


def test_published_row_whose_wait_exceeds_its_acquire_is_flagged():
    lines = "CA 4 0 E 305800\nTA 4 0 E 196006021\nCW 4 0 E 341076\nTW 4 0 E 200376943\n"
    (row,) = table_in("locks", WALL + lines).rows
    assert (row["acquire_nowait_ms"], row["flag"]) == (None, "wait exceeds acquire")


def test_drops_are_lost_events_and_a_cut_cycle_is_reported():
    text = f"dtrace: 12 dynamic variable drops\n{WALL}CH 4 0 E 1\nTH 4 0 E 1\nCW 4 0 E 5\n"
    table = table_in("locks", text)
    assert cells(table, "hold_count", "wait_count") == [(1, None)]
    assert "Lost 12 events" in table.warnings[0]
    assert "line 5: cycle 1 is incomplete" in table.warnings[1]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("CH 4 2 E 5", "mode"),
        ("CH 4 0 E", "not a whole number"),
        ("CH 4 0 E -5", "negative"),
        ("CH 4 0 E 1 000", "more fields"),
        ("CX 4 0 E 5", "not a line"),
        ("TH 3 0 E 9", "repeats line 2"),
    ],
)
def test_damage_names_its_line(line, problem):
    with pytest.raises(LwlockstatError, match=f"input, line 3: .*{problem}"):
        summary_from(f"{WALL}TH 3 0 E 1\n{line}\n")
