"""Throwaway clusters: private, reachable, and gone afterwards."""

import os
import shutil
import signal
import sys
from pathlib import Path

import psycopg
import pytest

from lwlockstat.errors import LwlockstatError, UsageError
from lwlockstat_cli.lab.cluster import Cluster, Program, find_installation
from lwlockstat_cli.lab.cluster.workspace import workspace
from tests.support.waiting import wait_until

OWNER = """
import time
from lwlockstat_cli.lab.cluster import Cluster
with Cluster() as cluster:
    print(cluster.pid, cluster.directory, cluster.copy.postgres, flush=True)
    # Python acts on a signal that comes just before a sleep only when that sleep ends.
    for _ in range(1000):
        time.sleep(0.1)
"""


def is_running(pid):
    # A zombie has no executable.
    return Path(f"/proc/{pid}/exe").exists()


def executable(cluster):
    return Path(f"/proc/{cluster.pid}/exe")


@pytest.mark.live
@pytest.mark.every_server
def test_the_binary_is_a_private_copy(cluster):
    original = cluster.installation.bindir / "postgres"
    assert not executable(cluster).samefile(original)
    assert executable(cluster).read_bytes() == original.read_bytes()
    assert Path(f"/proc/{cluster.pid}").stat().st_uid != 0


@pytest.mark.live
def test_tcp_is_on_loopback_and_needs_the_password(cluster):
    with psycopg.connect(cluster.tcp_dsn) as connection:
        assert connection.execute("SHOW listen_addresses").fetchone() == ("127.0.0.1",)
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(cluster.tcp_dsn, password="wrong")


@pytest.mark.live
def test_the_callers_pg_variables_are_ignored(cluster, monkeypatch):
    monkeypatch.setenv("PGSERVICE", "absent")
    monkeypatch.setenv("PGOPTIONS", "-c work_mem=77MB")
    assert cluster.psql("SHOW work_mem") == "4MB"


@pytest.mark.live
def test_clients(cluster):
    assert "processed: 14/14" in cluster.pgbench("-c2", "-t7", script="SELECT 1")
    with pytest.raises(LwlockstatError, match="division by zero"):
        cluster.psql("SELECT 1/0")


@pytest.mark.live
def test_restarts_and_standbys():
    text = "it's a \\ # $name"
    with Cluster({"my.text": text, "listen_addresses": "", "autovacuum": False}) as primary:
        first_pid = primary.pid
        primary.restart({"work_mem": "5MB"})
        assert primary.pid != first_pid
        assert primary.psql("SHOW my.text; SHOW work_mem; SHOW autovacuum") == f"{text}\n5MB\noff"

        with Cluster(copy=primary.copy, standby_of=primary) as standby:
            assert standby.psql("SELECT pg_is_in_recovery()") == "t"
            assert executable(standby).samefile(executable(primary))
        client = primary.start_psql("SELECT pg_sleep(100)")

        with pytest.raises(UsageError, match="not the name of a setting"):
            primary.restart({"a = 1\nb": 2})
        primary.settings.clear()
        with pytest.raises(LwlockstatError, match='unrecognized configuration parameter "wrong"'):
            primary.start({"wrong": 1})
    assert client.status is not None
    assert not primary.directory.exists()
    assert not primary.copy.postgres.exists()


@pytest.mark.live
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_its_owner(ending):
    # Started in the background, a shell's children inherit an ignored SIGINT.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){OWNER}"
    with Program([sys.executable, "-c", script], timeout=100) as owner:
        wait_until(lambda: owner.stdout.endswith("\n"))
        pid, directory, binary = owner.stdout.split()
        owner.send_signal(ending)
        owner.wait(check=False)

    def is_gone():
        return not (is_running(pid) or Path(directory).exists() or Path(binary).exists())

    assert wait_until(is_gone) if ending == signal.SIGKILL else is_gone()


def test_an_interrupt_waits_for_a_slow_removal(tmp_path, monkeypatch):
    slow = tmp_path / "rm"
    slow.write_text(f'#!/bin/sh\nsleep 0.6\nexec {shutil.which("rm")} "$@"\n')
    slow.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(KeyboardInterrupt), workspace("lwlockstat-test-") as directory:
        raise KeyboardInterrupt
    assert not directory.exists()


@pytest.mark.live
def test_a_strict_umask_does_not_lock_the_server_out():
    previous = os.umask(0o077)
    try:
        with Cluster() as cluster:
            assert cluster.psql("DO 'BEGIN END'; SELECT 1") == "1"
    finally:
        os.umask(previous)


def test_a_directory_without_a_server_is_refused(tmp_path):
    with pytest.raises(LwlockstatError, match="does not hold the programs"):
        find_installation(tmp_path)


def test_a_program_is_killed_at_its_time_limit():
    program = Program(["sleep", "100"], timeout=0.05)
    with pytest.raises(LwlockstatError, match=r"sleep did not finish within 0\.05 s"):
        program.wait(check=False)
    assert program.status == -signal.SIGKILL


def test_a_build_can_be_named_by_its_prefix_and_from_home(monkeypatch):
    installed = find_installation()
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("HOME", str(installed.bindir.parent))
    assert find_installation("~") == find_installation("~/bin") == installed
