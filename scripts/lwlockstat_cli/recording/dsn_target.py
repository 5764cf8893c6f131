"""Which local cluster, if any, a connection string leads to."""

import contextlib
import sys

from lwlockstat.errors import LwlockstatError
from lwlockstat_probes.sampling.endpoint import DsnEndpoint
from lwlockstat_probes.sampling.identity import backend_host_pid
from lwlockstat_probes.sampling.session import NotConnected
from lwlockstat_probes.server import discover, procfs
from lwlockstat_probes.server.target import Target


def local_cluster_behind(dsn: str) -> Target | None:
    """Asks the server, since a tunnel or a pooler makes a remote one look local."""
    clusters = discover.list_clusters() if sys.platform == "linux" else []
    if not clusters:
        return None
    try:
        session = DsnEndpoint(dsn).connect()
    except NotConnected as error:
        raise LwlockstatError(
            f"cannot connect: {error.message}",
            "Check that psql can connect with the same --dsn. To trace a local server "
            "without waiting for a connection, name it with -D or --port.",
        ) from None
    with contextlib.closing(session):
        for cluster in clusters:
            with contextlib.suppress(LwlockstatError):
                backend_host_pid(session, cluster)
                return cluster
    return None


def may_trace(target: Target) -> bool:
    may_load = procfs.own_capabilities() & {"CAP_SYS_ADMIN", "CAP_BPF"}
    return bool(may_load) and target.data_directory is not None
