"""Logging in over a socket that is already connected."""

import os
import select
import socket
import tempfile

from lwlockstat_probes.sampling.session import APPLICATION_NAME, NotConnected, Session, one_line

DSN_HINT = "Pass --dsn with a role that has pg_read_all_stats."


def log_in(client: socket.socket, role: str, database: str) -> Session:
    """libpq cannot adopt a socket, so start it on a stand-in and swap ours in before it writes.

    There is no timeout: on a hung server, each abandoned attempt would leave a backend behind.
    """
    import psycopg
    from psycopg import pq
    from psycopg.conninfo import make_conninfo

    with (
        tempfile.TemporaryDirectory(prefix="lwlockstat-", dir="/tmp") as directory,
        socket.socket(socket.AF_UNIX) as listener,
    ):
        listener.bind(f"{directory}/.s.PGSQL.5432")
        listener.listen()
        # Empty values override the PG* variables, which describe some other connection.
        conninfo = make_conninfo(
            host=directory,
            hostaddr="",
            port=5432,
            user=role,
            dbname=database,
            password="",
            passfile=f"{directory}/none",
            options="",
            channel_binding="disable",
            gssencmode="disable",
            target_session_attrs="any",
            client_encoding="UTF8",
            application_name=APPLICATION_NAME,
        )
        started = pq.PGconn.connect_start(conninfo.encode(errors="surrogateescape"))
        state = pq.PollingStatus.FAILED
        if started.status != pq.ConnStatus.BAD:
            os.dup2(client.fileno(), started.socket, inheritable=False)
            state = pq.PollingStatus.WRITING
    while state in (pq.PollingStatus.READING, pq.PollingStatus.WRITING):
        ready = select.poll()
        reading = state == pq.PollingStatus.READING
        ready.register(started.socket, select.POLLIN if reading else select.POLLOUT)
        ready.poll()
        state = pq.PollingStatus(started.connect_poll())
    if state != pq.PollingStatus.OK:
        message = one_line(started.error_message.decode(errors="replace"))
        started.finish()
        raise NotConnected(message.split('.s.PGSQL.5432" failed: ')[-1], DSN_HINT)
    started.nonblocking = 1
    return Session(psycopg.Connection(started))
