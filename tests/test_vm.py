"""The matrix's kernels boot into the host's files."""

import sys

import pytest

from tests.support.vm import KERNELS, run_on_kernel

pytestmark = [pytest.mark.live, pytest.mark.matrix, pytest.mark.timeout(660)]

IN_GUEST = """
import os, sys
from lwlockstat_cli.cluster import Cluster
with Cluster() as cluster:
    print(os.uname().release, cluster.psql("SELECT 6 * 7"))
open(sys.argv[1], "w").close()
sys.exit("a complaint")
"""


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_guest_runs_a_server_and_leaves_the_host_unchanged(kernel, tmp_path):
    result = run_on_kernel(
        kernel, [sys.executable, "-c", IN_GUEST, tmp_path / "written"], timeout=600
    )
    assert (result.returncode, result.stderr) == (1, "a complaint\n")
    release, answer = result.stdout.split()
    assert release.startswith(f"{kernel}.")
    assert answer == "42"
    assert not (tmp_path / "written").exists()
