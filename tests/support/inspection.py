"""Looking into a test cluster from outside."""

from lwlockstat.capture.snapshot import Snapshot
from lwlockstat_cli.lab.cluster import Cluster
from lwlockstat_probes.server.discover import find_target
from lwlockstat_probes.server.server import Server
from lwlockstat_probes.server.snapshot import take_snapshot
from tests.support.waiting import wait_until


def server_of(cluster: Cluster, *backends: int) -> Server:
    """The whole cluster, or only the backends with these PIDs."""
    return Server(find_target(pids=backends or [cluster.pid]))


def quiet_snapshot(cluster: Cluster) -> Snapshot:
    """One with only clients in it. Even when idle, the other processes take locks for moments."""
    server = server_of(cluster)

    def attempt() -> Snapshot | None:
        snapshot = take_snapshot(server)
        quiet = all(each.backend_type == "client backend" for each in snapshot.locks)
        return snapshot if quiet else None

    return wait_until(attempt, "a moment when only clients hold or await locks")
