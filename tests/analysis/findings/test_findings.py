"""The rules, on made-up captures whose right answers are known."""

import pytest

from lwlockstat.capture.causes import Causes, InstanceRow, RelationRef
from lwlockstat.capture.interval import TimeRow
from lwlockstat.capture.samples import (
    Activity,
    Catalog,
    RelationName,
    ServerStats,
    SystemStats,
    WaitCount,
)
from lwlockstat.render.text import render_text
from tests.support.synthetic import START, cells, header, interval, lock_row, spans, table_of

S = 10**9


def capture(waits, *more, major=17, settings=None, cpu=10, runqueue=0, blocked=(), **fields):
    """Ten seconds. Times are in seconds."""
    first = header("light", major)
    first.server.settings = settings or {}
    time = [TimeRow("cpu", cpu * S), TimeRow("runqueue", runqueue * S)]
    time += [TimeRow("blocked", 60 * S, "Activity", "WalWriterMain")]
    time += [TimeRow("blocked", seconds * S, kind, event) for kind, event, seconds in blocked]
    rows = [lock_row(lock, wait=spans(int(seconds * S))) for lock, seconds in waits.items()]
    return [first, interval(0, *rows, time=time, **fields), *more]


def top(*arguments, **options):
    return table_of("findings", capture(*arguments, **options)).rows[0]


def test_ranked_by_time_lost_with_related_locks_together():
    waits = {"WALWrite": 10, "SubtransSLRU": 8, "SubtransBuffer": 7, "mine": 5, "XidGen": 0.1}
    table = table_of("findings", capture(waits))
    assert cells(table, "cause") == [("subtransactions",), ("wal_flush",), ("other_lock",)]
    assert table.rows[0]["evidence"].startswith(
        "15.0s of waiting, with SubtransBuffer (37% of active time, 1.50 processes on average)."
    )


@pytest.mark.parametrize(
    ("lock", "major", "settings", "wanted"),
    [
        ("LockManager", 17, {}, "From PostgreSQL 18"),
        ("LockManager", 18, {"max_locks_per_transaction": "64"}, "transaction (now 64) adds"),
        ("SubtransSLRU", 16, {}, "From PostgreSQL 17"),
        ("SubtransSLRU", 17, {"subtransaction_buffers": "32"}, "buffers (now 256kB)"),
        ("XactSLRU", 15, {"shared_buffers": "16384"}, "shared_buffers (now 128MB)"),
        ("XactSLRU", 15, {"shared_buffers": "65536"}, "From PostgreSQL 17"),
        ("WALWrite", 15, {"synchronous_commit": "off"}, "already off"),
        ("ProcArray", 13, {}, "from PostgreSQL 14"),
    ],
)
def test_advice_fits_the_version_and_settings(lock, major, settings, wanted):
    assert wanted in top({lock: 20}, major=major, settings=settings)["advice"]


def test_a_standby_points_to_the_primary():
    stats = ServerStats(START, 10, in_recovery=True)
    assert "on the primary" in top({"SubtransSLRU": 20}, stats)["advice"]
    assert "primary" not in top({"SubtransSLRU": 20})["advice"]


def test_a_long_run_queue_hides_no_cause_and_a_quota_is_named():
    table = table_of(
        "findings", capture({"ProcArray": 5}, SystemStats(START, 10, throttled_s=4), runqueue=900)
    )
    assert cells(table, "cause") == [("procarray",), ("preemption",)]
    assert "quota held the server back for 4.00s" in table.rows[1]["evidence"]


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"blocked": [("IO", "DataFileRead", 30)]}, "75% in I/O (chiefly DataFileRead)"),
        ({"blocked": [("Client", "ClientRead", 90)]}, "90% waiting for the client"),
        ({"runqueue": 40}, "80% waiting for a CPU"),
    ],
)
def test_a_healthy_server_is_told_where_its_time_goes(options, wanted):
    (row,) = table_of("findings", capture({"WALWrite": 0.01}, **options)).rows
    assert row["evidence"].startswith("LWLocks are not the problem")
    assert wanted in row["evidence"]


def test_silent_probes_are_not_health():
    assert top({}, health={"silent_intervals": 1})["cause"] == "unknown"


def test_samples_alone_are_judged_as_samples():
    waits = [WaitCount("LWLock", "WALWrite", 60), WaitCount(None, None, 40)]
    waits += [WaitCount("Activity", "WalWriterMain", 500)]
    (row,) = table_of("findings", [header("imported"), Activity(None, None, None, waits)]).rows
    assert row["evidence"].startswith("60 samples of waiting (60% of active time).")


def test_a_relation_never_gets_another_clusters_name():
    ref = RelationRef(5, tablespace=1663, filenode=16384)
    causes = Causes(instances=[InstanceRow("BufferContent", 1, 20 * S, "b", ref, "main", 3)])
    one, other = (
        capture({"BufferContent": 20}, Catalog([RelationName(ref, name, "table")]), causes=causes)
        for name in ("a\x1b[2J", "b")
    )
    assert "block 3 of table a\\x1b[2J" in render_text(table_of("findings", one), width=500)
    for row in table_of("findings", one, other, by=("file",)).rows:
        assert "filenode 16384" in row["evidence"]
