import pytest

from lwlockstat_cli.top.detail import bar_rows, histogram
from lwlockstat_cli.top.player import Player
from lwlockstat_cli.top.tape import Tape
from lwlockstat_cli.top.views import VIEWS, Choice, fit, table_for
from tests.support import incident


def player_of(records, *, keep=100, live=False):
    tape = Tape(keep)
    tape.start_source("test")
    for record in records:
        tape.add(record)
    return Player(tape, live=live)


def test_replay_shows_the_snapshot_and_then_keeps_its_pace():
    player = player_of(incident.records())
    positions = []
    for now in (0, 0.9, 1, 1.5, 2):
        player.tick(now)
        positions.append(player.position)
    assert positions == [None, None, 0, 0, 1]
    player.change_speed(2)
    player.tick(2.25)
    assert player.position == 2


def test_paused_live_view_outlasts_the_tape_and_the_total_keeps_everything():
    player = player_of([incident.header(), incident.one_interval(0)], keep=3, live=True)
    player.tick(0)
    player.paused = True
    for number in range(1, 10):
        player.tape.add(incident.one_interval(number))
        player.tick(number)
    assert player.summary.overall().totals.end == incident.START + 1
    player.step(1)
    assert player.position == 7
    player.summed = True
    assert player.summary.overall().totals.intervals == 10


def test_live_view_says_when_intervals_stop_coming():
    player = player_of([incident.header(), incident.one_interval(0)], live=True)
    overdue = []
    for now in (0, 2, 4):
        player.tick(now)
        overdue.append(player.overdue)
    player.tape.add(incident.one_interval(1))
    player.tick(5)
    assert [*overdue, player.overdue] == [False, False, True, False]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("width", [20, 79, 200])
def test_every_view_fits_and_names_real_columns(view, width):
    player = player_of(incident.records(lock="錠" * 60))
    player.seek(incident.STALL)
    table = table_for(Choice(view), player)
    assert all(table.column(name) for name in VIEWS[view][1])
    fitted = fit(table, view, width)
    assert fitted and sum(each.width + 2 for each in fitted) <= width
    # A figure that was cut would be a wrong one.
    assert all(len(cell) <= f.width for f in fitted if f.column.numeric for cell in f.cells)


def test_rare_value_still_shows():
    assert bar_rows([0, 1, 500, 1000], 2) == ["   █", " ▁██"]


def test_histogram_bar_stands_over_its_label():
    *_, bars, labels = (line.plain for line in histogram({20: 5}, 80, 3))
    assert bars.index("█") == labels.index("1.05ms")
