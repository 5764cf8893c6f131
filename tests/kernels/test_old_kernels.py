"""The eBPF collectors on the matrix's kernels. Booting is slow, so each boots once."""

import sys
from pathlib import Path

import pytest

from tests.support.tracers import environment_for
from tests.support.vm import KERNELS, run_on_kernel

pytestmark = [pytest.mark.live, pytest.mark.matrix, pytest.mark.timeout(960)]

SCRIPT = 'uname -r && touch "$0" && exec "$@"'


@pytest.mark.parametrize("kernel", KERNELS)
def test_recordings_give_the_known_answers(kernel, tmp_path):
    # Makes BCC's headers here, where copying is quick.
    environment_for("bcc")
    checks = Path(__file__).with_name("in_guest.py")
    command = [sys.executable, "-m", "pytest", "-q", "--durations=6", checks]
    result = run_on_kernel(
        kernel, ["sh", "-c", SCRIPT, tmp_path / "written", *command], timeout=900
    )
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert result.stdout.startswith(f"{kernel}.")
    assert "4 passed" in result.stdout
    assert not (tmp_path / "written").exists()
