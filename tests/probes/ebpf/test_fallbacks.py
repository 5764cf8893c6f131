"""Counts stay exact on kernels that lack the quicker ways."""

import errno
import os

import pytest

from lwlockstat_probes.ebpf import syscalls
from tests.support.tracing import tracing

pytestmark = pytest.mark.live

LOOKUP_BATCH = 24
REFUSALS = {
    "batches": lambda name, first: (name, first) == ("bpf", LOOKUP_BATCH),
    "membarrier": lambda name, _: name == "membarrier",
}


@pytest.mark.parametrize("feature", REFUSALS)
def test_counts_are_exact_without(feature, cluster, connect, make_collector, monkeypatch):
    call, refused = syscalls._call, []

    def older_kernel(name, first, *rest):
        if REFUSALS[feature](name, first):
            refused.append(name)
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        return call(name, first, *rest)

    monkeypatch.setattr(syscalls, "_call", older_kernel)
    backend = connect(cluster)
    with tracing(make_collector(cluster, level="full")) as trace:
        backend.start("acquire", count=50_021)
        for _ in range(5):
            trace.drain()
        backend.finish()
    row = trace.row(lock="test_alpha")
    assert refused
    assert row["acquire_count"] == row["hold_count"] == row["release_count"] == 50_021
