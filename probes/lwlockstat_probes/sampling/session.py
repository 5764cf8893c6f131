"""One connection, on which every query is read-only, time-limited and safe from other schemas."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from lwlockstat.errors import LwlockstatError

if TYPE_CHECKING:
    import psycopg

Row = tuple[Any, ...]

APPLICATION_NAME = "lwlockstat"

_SETTINGS = {
    # A superuser's query must never reach a function or an operator that another role made.
    "search_path": "pg_catalog, pg_temp",
    "transaction_read_only": "on",
    "statement_timeout": "5s",
    "lock_timeout": "1s",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}
# Sent with each query and local to its transaction, because behind a pooler a session's settings
# would be lost to us and passed on to the application.
_PREAMBLE = "SELECT {}; ".format(
    ", ".join(
        f"pg_catalog.set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items()
    )
)


class NotConnected(LwlockstatError):
    """The connection could not be made, or was lost. The message never holds a password."""

    def __init__(self, message: str, hint: str | None = None, *, timed_out: bool = False) -> None:
        super().__init__(message, hint)
        self.timed_out = timed_out


class QueryFailed(LwlockstatError):
    """One query failed, and the connection is still good."""

    def __init__(self, message: str, *, transient: bool) -> None:
        super().__init__(message)
        self.transient = transient


class Session:
    def __init__(self, connection: "psycopg.Connection[Row]") -> None:
        connection.autocommit = True
        connection.prepare_threshold = None
        self._connection = connection
        # Starting a backend takes one transaction.
        self.transactions = 1

    @property
    def major(self) -> int:
        return self._connection.info.server_version // 10000

    @property
    def role(self) -> str:
        return self._connection.info.user

    @property
    def database(self) -> str:
        return self._connection.info.dbname

    @property
    def parameters(self) -> dict[str, str]:
        """What it took to get here, the password included, with any service file resolved."""
        info = self._connection.info
        pinned = {"host": info.host, "hostaddr": info.hostaddr, "port": str(info.port)}
        found = info.get_parameters() | pinned | {"password": info.password, "user": info.user}
        ours = ("service", "client_encoding", "connect_timeout")
        return {key: value for key, value in found.items() if value and key not in ours}

    def rows(self, query: str) -> list[Row]:
        """Run one statement as a transaction of its own."""
        import psycopg

        self.transactions += 1
        try:
            cursor = self._connection.execute((_PREAMBLE + query).encode())
            cursor.nextset()
            return cursor.fetchall()
        except psycopg.Error as error:
            message = one_line(error.diag.message_primary or str(error))
            if self._connection.closed:
                raise NotConnected(message) from None
            # Timeouts, and conflicts with recovery on a standby.
            transient = error.sqlstate in ("57014", "55P03", "40001", "40P01")
            raise QueryFailed(message, transient=transient) from None

    def row(self, query: str) -> Row:
        return self.rows(query)[0]

    def close(self) -> None:
        self._connection.close()


def sql_array(numbers: Iterable[int], element_type: str) -> str:
    """An array literal. Whole numbers are the only values that queries ever take from outside."""
    return "'{{{}}}'::{}[]".format(",".join(f"{number:d}" for number in numbers), element_type)


def one_line(text: str) -> str:
    return " ".join(text.split())
