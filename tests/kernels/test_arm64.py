"""The wheel on arm64, with Debian's kernel and server, under emulation."""

import sys
from pathlib import Path

import pytest

from lwlockstat_cli.lab.cluster import Program
from tests.support.extension import compile_extension
from tests.support.installed import wheel
from tests.support.servers import built
from tests.support.vm import ARM64_KERNEL, CHECKOUT, CONFORMANCE, run_on_kernel

pytestmark = [pytest.mark.live, pytest.mark.matrix, pytest.mark.builds, pytest.mark.timeout(3600)]

PACKAGES = Path("/usr/local/lib/python3.11/dist-packages")
TEST_TOOLS = ("hypothesis", "pyelftools", "pytest", "pytest-timeout")


def install_for_arm64(directory):
    platforms = [f"--platform=manylinux{each}_aarch64" for each in ("2014", "_2_28")]
    pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--python-version=3.11"]
    requirements = [f"{wheel()}[sql]", *TEST_TOOLS]
    Program([*pip, *platforms, "--target", directory, *requirements], timeout=600).wait()
    headers = built("roots/arm64") / "usr/include/postgresql/15/server"
    compile_extension(headers, directory / "lwt.so", "aarch64-linux-gnu-gcc")


def test_the_conformance_suite_passes(tmp_path):
    install_for_arm64(tmp_path)
    result = run_on_kernel(
        ARM64_KERNEL,
        ["env", f"LWLOCKSTAT_TEST_EXTENSION={PACKAGES}/lwt.so", "python3", *CONFORMANCE],
        shares={PACKAGES: tmp_path, CHECKOUT: CHECKOUT},
        timeout=3000,
    )
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert "test_waits_have_their_time_and_phase[system] PASSED" in result.stdout
