"""The stated cost, and the ceiling's accounts on simulated hosts of many CPUs."""

from collections import Counter
from types import SimpleNamespace

import pytest
from pytest import approx

from lwlockstat_probes.ebpf import ceiling, cost
from lwlockstat_probes.ebpf.abi import native

STEP_NS, STEPS = 10_000_000, 60_000


def test_traps_at_every_lock_are_charged_as_calibrated():
    totals = Counter({native.PROBE_NS: 800})
    assert cost.probes_ns(totals, every_lock=True) == 800
    assert cost.probes_ns(totals) == 1200


@pytest.fixture
def share_probed(monkeypatch):
    """The share of a ten-minute storm's second half for which a 2% ceiling probes the waits."""

    def simulate(kernel, cpus, hits_per_s, hit_ns):
        clock, totals = SimpleNamespace(ns=0), Counter()
        fake_time = SimpleNamespace(
            monotonic_ns=lambda: clock.ns, process_time_ns=lambda: 0, thread_time_ns=lambda: 0
        )
        monkeypatch.setattr(ceiling, "time", fake_time)
        monkeypatch.setattr(ceiling, "os", SimpleNamespace(cpu_count=lambda: cpus))
        monkeypatch.setattr(cost, "kernel_version", lambda: kernel)
        program = SimpleNamespace(totals=lambda: totals, set=lambda **_: None, awaited_locks={})
        limit = ceiling.CostCeiling(program, 0.02, lambda links: None, SimpleNamespace(factor=1))
        limit.start()
        probed = []
        for _ in range(STEPS):
            hits = 0 if limit.is_paused else hits_per_s * STEP_NS // 10**9
            probed.append(bool(hits))
            clock.ns += STEP_NS
            totals[native.CPU_NS] += cpus * STEP_NS
            totals[native.WAIT_PROBE_HITS] += hits
            totals[native.WAIT_PROBE_NS] += hits * hit_ns
            totals[native.PROBE_NS] += hits * hit_ns
            if limit.should_change():
                limit.resume() if limit.is_paused else limit.pause()
        return sum(probed[STEPS // 2 :]) / (STEPS // 2)

    return simulate


def test_a_storm_spends_the_ceiling_and_no_more(share_probed):
    unpaused_cost = cost.wait_probes_ns({native.WAIT_PROBE_NS: 400_000 * 2000}) / 16e9
    assert unpaused_cost > 0.1
    assert share_probed((6, 12), 16, 400_000, 2000) * unpaused_cost == approx(0.02, rel=0.02)


def test_before_linux_6_12_even_cheap_traps_are_kept_to_what_the_host_bears(share_probed):
    storm = 256, 1_000_000, 1000
    assert share_probed((6, 12), *storm) == 1
    assert share_probed((6, 11), *storm) * 1_000_000 == approx(cost.MOST_HITS_PER_S / 10, rel=0.02)
