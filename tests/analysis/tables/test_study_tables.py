import pytest

from lwlockstat.capture.load import Latencies, Load
from lwlockstat.capture.samples import Activity, ServerStats, WaitCount, Writer
from lwlockstat.tables.model import Mark
from tests.support.importing import SAMPLES, table_from
from tests.support.synthetic import START, cells, header, table_of


def result(clients, tps, variant="a"):
    return [header("sql", labels={"variant": variant}), Load(clients, tps=tps)]


def sampled(variant, *waits, unknown=0):
    counts = [WaitCount(*wait) for wait in waits]
    return [header("sql", labels={"variant": variant}), Activity(START, 1, 2, counts, unknown)]


def test_published_share_of_client_read():
    rows = table_from("waits", SAMPLES / "waits-32-clients.csv").rows
    by_event = {row["wait_event"]: row for row in rows}
    assert round(by_event["ClientRead"]["percent"], 1) == 21.7
    assert by_event[None]["samples"] == 78466
    assert by_event["wal_insert"]["wait_event_type"] == "LWLock"


def test_waits_side_by_side_match_renamed_locks_and_keep_unknown_apart():
    old = sampled("old", ("LWLock", "CLogControlLock", 3), (None, None, 1))
    new = sampled("new", ("LWLock", "XactSLRU", 2), unknown=6)
    assert cells(table_of("waits", old, new), "event", "samples", "percent:old", "percent:new") == [
        ("unknown", 6, 0, 75),
        ("LWLock:XactSLRU", 5, 75, 25),
        ("not waiting", 1, 25, 0),
    ]


def test_published_scalability_ratios_per_variant():
    runs = [result(1, 1000), result(32, 16700), result(32, 11350, "b"), result(1, 500, "b")]
    assert cells(table_of("scaling", *runs), "variant", "clients", "ratio") == [
        ("a", 1, 1),
        ("a", 32, 16.7),
        ("b", 1, 1),
        ("b", 32, 22.7),
    ]


def test_repeats_give_an_interval_and_the_peak_is_named():
    table = table_of("scaling", result(8, 90), result(8, 100), result(8, 110), result(64, 60))
    assert cells(table, "tps", "repeats", "peak", "ratio") == [
        (100, 3, "peak", None),
        (60, 1, None, None),
    ]
    assert table.rows[0]["tps_high"] == pytest.approx(100 + 4.3027 * 10 / 3**0.5, abs=0.01)
    assert table.rows[1]["tps_high"] is None
    assert table.notes[0] == "a: Throughput peaks at 8 clients."


def test_scaling_falls_back_on_the_servers_count():
    records = [header("sql", labels={"clients": "4"}), ServerStats(START, 10, transactions=250)]
    assert cells(table_of("scaling", records), "clients", "tps") == [(4, 25)]


def test_percentiles_by_nearest_rank_and_their_cdf():
    records = [header("sql"), Latencies({100: 500, 200: 499}), Latencies({9000: 1})]
    found = dict(cells(table_of("latency", records), "percentile", "latency_ms"))
    assert [found[percent] for percent in (0, 50, 75, 99.9, 99.99)] == [0.1, 0.1, 0.2, 0.2, 9]
    assert cells(table_of("cdf", records), "cumulative_percent") == [(50,), (99.9,), (100,)]


def test_percentiles_of_a_sample_are_marked():
    rows = table_of("latency", [header("sql"), Latencies({100: 15}, sampled=True)]).rows
    assert [row["percentile"] for row in rows] == [10, 25, 50, 75, 90, 100]
    assert [rows[i].marks["latency_ms"] for i in (3, -1)] == [Mark.ESTIMATE, Mark.LOWER_BOUND]


def test_untimed_writes_are_not_zero():
    timed = ServerStats(START, 1, writers=[Writer("checkpointer", 60, 6.0), Writer("backend", 20)])
    untimed = ServerStats(START + 1, 1, writers=[Writer("checkpointer", 20)])
    table = table_of("writers", [header("sql"), timed, untimed])
    assert cells(table, "buffers_written", "percent", "write_ms", "write_avg_ms") == [
        (80, 80, 6, 0.1),
        (20, 20, None, None),
    ]
    assert table.rows[0].marks == {"write_ms": Mark.LOWER_BOUND}


def test_scaling_leaves_out_runs_slowed_by_per_message_probes():
    def slowed(variant):
        return [header("light", labels={"variant": variant}, commands=True), Load(8, tps=70)]

    runs = result(8, 100), slowed("a"), slowed("a+commands"), slowed("b+commands")
    table = table_of("scaling", *runs)
    assert cells(table, "variant", "tps") == [("a", 100), ("b+commands", 70)]
    assert "per-message probes are left out" in table.notes[0]
    assert len(table_of("scaling", *runs, by=("file",)).rows) == 4
