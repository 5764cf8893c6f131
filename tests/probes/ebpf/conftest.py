from contextlib import ExitStack, closing

import pytest

from lwlockstat_probes.collectors import ebpf
from lwlockstat_probes.collectors.base import TraceOptions
from lwlockstat_probes.collectors.choose import open_collector
from tests.support.inspection import server_of


@pytest.fixture(scope="session")
def light(cluster):
    # Left to choose, it would sample sleeps whenever the previous test had kept the host busy.
    # test_looks.py covers that method.
    options = TraceOptions(off_cpu="exact")
    with closing(open_collector("libbpf", server_of(cluster), options)) as collector:
        yield collector


@pytest.fixture(scope="session")
def full(cluster):
    with closing(open_collector("libbpf", server_of(cluster), TraceOptions("full"))) as collector:
        yield collector


@pytest.fixture(params=["light", "full"])
def either(request, light, full):
    return {"light": light, "full": full}[request.param]


@pytest.fixture
def fast_timer(monkeypatch):
    """For figures that would rest on a few ticks, and on fewer the more CPUs there are."""
    monkeypatch.setattr(ebpf, "tick_period_ns", lambda cpus: 510_007)


@pytest.fixture
def make_collector():
    """make_collector(cluster, *chosen_backends, **options)"""
    with ExitStack() as collectors:
        yield lambda cluster, *pids, **options: collectors.enter_context(
            closing(open_collector("libbpf", server_of(cluster, *pids), TraceOptions(**options)))
        )
