"""The header for what is about to be recorded."""

from importlib.metadata import version

from lwlockstat.capture.header import FORMAT_VERSION, Header, Method, ServerInfo
from lwlockstat_probes import clock


def new_header(
    method: Method, server: ServerInfo | None, labels: dict[str, str], *, local: bool = True
) -> Header:
    """This host says nothing about a remote server, so only a local one gets its description."""
    host = None
    if local:
        from lwlockstat_probes.server.host import host_info

        host = host_info()
    return Header(FORMAT_VERSION, method, clock.now(), version("lwlockstat"), server, host, labels)
