"""A server with its own PID and mount namespaces and cgroup, whose binary the host cannot see."""

import csv
import os
import secrets
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from lwlockstat_cli.cluster import Program
from lwlockstat_probes.server import procfs
from lwlockstat_probes.server.discover import find_target
from lwlockstat_probes.server.server import Server
from tests.support.command import LWLOCKSTAT, run_lwlockstat
from tests.support.waiting import wait_until

pytestmark = pytest.mark.live

UNSHARE = ("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")
# The data appears under another path, and the binary moves to a file system of the container's.
ENTRYPOINT = """
set -e
postgres=$1 data=$2 inside=$3 cgroup=$4 user=$5 group=$6
echo 0 > "$cgroup/cgroup.procs"
exec 3< "$postgres"
rm "$postgres"
mount -t tmpfs -o mode=755 none "${postgres%/*}"
cat <&3 > "$postgres"
chmod 755 "$postgres"
mount --bind "$data" "$inside"
exec setpriv --reuid "$user" --regid "$group" --clear-groups "$postgres" -D "$inside"
"""


@contextmanager
def cgroup_named(name):
    """Below this process's own, in the first hierarchy that allows it."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    own = dict(line.split(":", 2)[1:] for line in procfs.read_text("self", "cgroup").splitlines())
    parents = [Path(each[1] + own.get("", "")) for each in mounts if each[2] == "cgroup2"]
    parents += [Path("/sys/fs/cgroup/pids" + own.get("pids", ""))]
    directory = next(parent for parent in parents if parent.is_dir()) / name
    directory.mkdir()
    try:
        yield directory
    finally:
        wait_until(lambda: not (directory / "cgroup.procs").read_text(), "the cgroup to empty")
        directory.rmdir()


@pytest.fixture
def contained(make_cluster):
    cluster, container = make_cluster(), secrets.token_hex(32)
    cluster.stop()
    inside = cluster.directory / "inside"
    inside.mkdir()
    with cgroup_named(f"docker-{container}.scope") as cgroup:
        arguments = (cluster.copy.postgres, cluster.data_directory, inside, cgroup)
        account = (str(cluster.user.pw_uid), str(cluster.user.pw_gid))
        command = [*UNSHARE, "sh", "-c", ENTRYPOINT, "sh", *arguments, *account]
        with Program(command, timeout=120) as runtime:
            wait_until(lambda: "ready to accept" in runtime.stderr or runtime.status, "the server")
            assert runtime.status is None, runtime.stderr
            (postmaster,) = procfs.children_of(runtime.pid)
            try:
                yield cluster, container, postmaster
            finally:
                os.kill(postmaster, signal.SIGQUIT)
                runtime.wait(check=False)


def hang(cluster, connect):
    holder, waiter, observer = (connect(cluster) for _ in range(3))
    holder.hold()
    waiter.start("acquire")
    wait_until(lambda: observer.value("waiters") == 1, "the waiter to block")
    return holder, waiter


def waiting_row(text):
    return next(row for row in csv.DictReader(text.splitlines()) if row["state"] == "waiting")


@pytest.mark.every_server
def test_from_the_host(contained, connect):
    cluster, container, postmaster = contained
    target = find_target(container=container[:12])
    assert target.postmaster_pid == postmaster and procfs.inner_pid(postmaster) == 1
    assert target == find_target(data_directory=cluster.data_directory)
    assert target == find_target(data_directory=cluster.directory / "inside")
    assert not cluster.copy.postgres.exists()
    assert Server(target).major == cluster.major

    holder, waiter = hang(cluster, connect)
    printed = run_lwlockstat("snapshot", "--container", container, "--format", "csv").stdout
    row = waiting_row(printed)
    assert (row["lock"], row["server_pid"]) == ("test_alpha", str(waiter.pid))
    assert procfs.inner_pid(int(row["blocked_by"])) == holder.pid


def test_from_a_debug_container_with_no_target(contained, connect):
    cluster, _, postmaster = contained
    holder, waiter = hang(cluster, connect)
    join = ("nsenter", "--pid", f"--target={postmaster}", "unshare", "--mount-proc")
    debug = Program([*join, LWLOCKSTAT, "snapshot", "--format=csv"], timeout=60, environment={})
    row = waiting_row(debug.wait())
    assert (row["pid"], row["blocked_by"]) == (str(waiter.pid), str(holder.pid))


def test_containers_of_one_image_share_their_binary(tmp_path):
    """Each has an overlay mount of its own over the same layer."""
    script = """
    set -e
    mount -t tmpfs none "$1"
    cd "$1"
    mkdir image
    cp /bin/sleep image
    cp -p image/sleep copy
    for name in a b; do
        mkdir $name $name.upper $name.work
        mount -t overlay -o lowerdir=image,upperdir=$name.upper,workdir=$name.work none $name
    done
    a/sleep 60 & b/sleep 60 & ./copy 60 & wait
    """
    with Program([*UNSHARE, "sh", "-c", script, "sh", tmp_path], timeout=60) as runtime:

        def programs():
            pids = [p for s in procfs.children_of(runtime.pid) for p in procfs.children_of(s)]
            found = {procfs.read_text(pid, "cmdline").split("\0")[0]: pid for pid in pids}
            return found.keys() == {"a/sleep", "b/sleep", "./copy"} and found

        ids = {name: procfs.binary_id(pid) for name, pid in wait_until(programs).items()}
    assert ids["a/sleep"] == ids["b/sleep"] != ids["./copy"]
