"""Time off a CPU where looks stand in for the switch program."""

import os
import time

import pytest
from pytest import approx

from lwlockstat import Mark
from lwlockstat_probes.ebpf import look_pace, looks
from tests.support.extension import force_waits
from tests.support.tracing import tracing

pytestmark = pytest.mark.live


@pytest.fixture
def frequent_looks(monkeypatch):
    """Their pace follows their cost, so the host's speed and tasks would decide the error."""
    monkeypatch.setattr(look_pace, "_LONGEST_PAUSE_S", 0.02)


def assert_adds_up(trace):
    accounted_ns = sum(row.ns for each in trace.intervals for row in each.time)
    assert accounted_ns == approx(sum(each.lifetime_ns for each in trace.intervals), rel=0.02)


def test_a_long_sleep_with_a_lock_is_measured(cluster, connect, make_collector, frequent_looks):
    backend = connect(cluster)
    with tracing(make_collector(cluster, off_cpu="sampled")) as trace:
        truth = backend.run("acquire", hold_us=2e6, sleep=True)
    row = trace.row(lock="test_alpha")
    assert row["hold_blocked_ms"] == approx(truth.hold_ns / 1e6, abs=2 * row["hold_error_ms"])
    assert row["hold_error_ms"] < 500
    assert row.marks["hold_blocked_ms"] is Mark.ESTIMATE
    assert trace.health("off_cpu_sampled_seconds") > 1.9
    assert_adds_up(trace)


def test_brief_sleeps_with_a_lock_are_estimated_within_their_error(
    cluster, connect, make_collector, frequent_looks
):
    backend, pattern = connect(cluster), {"hold_us": 3000, "gap_us": 7000, "sleep": True}
    with tracing(make_collector(cluster, off_cpu="sampled")) as trace:
        truth_ms = backend.run("acquire", count=10**9, max_ms=4000, **pattern).hold_ns / 1e6
    row = trace.row(lock="test_alpha")
    assert row["hold_ms"] == approx(truth_ms, abs=2 * row["hold_error_ms"])
    assert row["hold_error_ms"] < truth_ms / 2
    assert_adds_up(trace)


def test_looks_that_find_a_holder_asleep_come_more_often(
    cluster, connect, make_collector, monkeypatch
):
    # At a fixed cost of 0.3 ms for each CPU, the pause is 100 ms at first and 30 ms after.
    count_look = look_pace.LookPace.count_look
    monkeypatch.setattr(
        look_pace.LookPace, "count_look", lambda self, _: count_look(self, 0.0003 * os.cpu_count())
    )
    backend = connect(cluster)
    with tracing(make_collector(cluster, off_cpu="sampled")) as trace:
        time.sleep(2)
        before = trace.drain().sampled.look_ns
        backend.run("acquire", count=10**9, max_ms=1500, hold_us=3000, gap_us=10, sleep=True)
        trace.drain()
        backend.run("acquire", count=10**9, max_ms=1000, hold_us=3000, gap_us=10, sleep=True)
        assert trace.drain().sampled.look_ns < before * 0.75


def test_waits_and_blame_stay_exact(cluster, connect, make_collector):
    holder, waiter = connect(cluster), connect(cluster)
    with tracing(make_collector(cluster, off_cpu="sampled")) as trace:
        force_waits(holder, waiter, count=11, hold_us=100_000)
    row = trace.row(lock="test_alpha", mode="exclusive")
    assert (row["wait_count"], row.marks.get("wait_ms")) == (11, None)
    blamed = trace.row("blame", lock="test_alpha", note=None)
    assert blamed["holder_pid"] == holder.pid and blamed["percent"] > 90
    asleep_s = trace.total("seconds", "time", wait_event="test_alpha")
    assert asleep_s == approx(row["wait_ms"] / 1000, rel=0.1)
    assert "test_alpha" in trace.rows("chains")[0]["chain"]


def test_the_method_follows_the_rate_of_switches_and_loses_no_time(
    cluster, make_collector, monkeypatch
):
    monkeypatch.setattr(looks.SwitchRate, "is_high", lambda self: high)
    high = False
    with (
        tracing(make_collector(cluster)) as trace,
        cluster.start_pgbench("--select-only", "--client=4", "--time=60", "--no-vacuum"),
    ):
        for high in (False, True, False, True):
            time.sleep(0.6)
            trace.drain()
            time.sleep(0.3)
            assert bool(trace.drain().sampled) == high
    assert_adds_up(trace)


def test_a_busy_server_is_sampled_unless_told_otherwise(cluster, make_collector):
    with cluster.start_pgbench("--select-only", "--client=8", "--time=60", "--no-vacuum"):
        for choice in ("auto", "exact"):
            with tracing(make_collector(cluster, off_cpu=choice)) as trace:
                time.sleep(2)
            reading = trace.row("time", wait_event="ClientRead")
            assert (reading.marks.get("seconds") is Mark.ESTIMATE) == (choice == "auto")
            assert_adds_up(trace)
