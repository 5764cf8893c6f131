"""The periods of the timers that sample each CPU."""

import random

import pytest

from lwlockstat_probes.ebpf import timers


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(timers, "random", random.Random(1))


@pytest.mark.parametrize("cpus", [1, 2, 3, 4, 7, 8, 15, 64, 512])
def test_the_timers_of_a_cpu_tick_at_the_rate_that_weighs_their_samples(cpus):
    tick_ns = timers.tick_period_ns(cpus)
    assert 1e9 / tick_ns == pytest.approx(max(300 / cpus, 20), rel=0.03)
    for _ in range(100):
        periods = timers.timer_periods_ns(tick_ns)
        assert sum(tick_ns / period for period in periods) == pytest.approx(1, rel=1e-6)
        assert max(periods) < 75_000_000


def test_a_fast_timer_is_made_of_several_with_different_periods():
    assert len(set(timers.timer_periods_ns(timers.tick_period_ns(2)))) == 7


def test_a_large_host_needs_one_descriptor_for_each_cpu():
    tick_ns = timers.tick_period_ns(512)
    assert timers.timer_periods_ns(tick_ns) == [tick_ns]
