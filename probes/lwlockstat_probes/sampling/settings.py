"""The server's version, and the settings that bear on lock contention."""

from lwlockstat.capture.header import ServerInfo
from lwlockstat_probes.sampling.session import Session
from lwlockstat_probes.server.setting_names import SETTINGS

_OF_EXTENSIONS = [f"pg_stat_statements.{name}" for name in ("max", "track", "track_utility")]


def read_server_info(session: Session) -> ServerInfo:
    names = ",".join([*SETTINGS, *_OF_EXTENSIONS, "port", "data_directory"])
    # pg_settings leaves out what the role may not see, and what this version lacks.
    settings: dict[str, str] = dict(
        session.rows(f"SELECT name, setting FROM pg_settings WHERE name = ANY('{{{names}}}')")
    )
    version = settings.pop("server_version", None)
    port = settings.pop("port", None)
    directory = settings.pop("data_directory", None)
    return ServerInfo(
        version=version.split()[0] if version else None,
        major=session.major,
        data_directory=directory,
        port=int(port) if port else None,
        settings=settings,
    )
