"""The default collector in a guest with 64 CPUs, where rows are spread over that many shards."""

import sys

import pytest

from tests.support.vm import CONFORMANCE, run_on_kernel

pytestmark = [pytest.mark.live, pytest.mark.matrix, pytest.mark.builds, pytest.mark.timeout(3600)]


def test_the_conformance_suite_passes():
    command = ["sh", "-c", 'nproc && exec "$@"', "sh", sys.executable, *CONFORMANCE]
    result = run_on_kernel("6.1", command, cpus=64, timeout=3000)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert result.stdout.startswith("64\n")
    assert "test_waits_have_their_time_and_phase[system] PASSED" in result.stdout
