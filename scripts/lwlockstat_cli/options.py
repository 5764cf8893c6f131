"""The options that several subcommands share.

def doctor(data_directory: DataDirectory = None, port: Port = None,
           container: Container = None, pids: Pids = None) -> None:
    target = TargetChoice(data_directory, port, container, pids).find()
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import typer

from lwlockstat.errors import LwlockstatError, UsageError
from lwlockstat_cli.messages import warn
from lwlockstat_cli.output import create_output
from lwlockstat_cli.quantities import parse_duration
from lwlockstat_probes.server.target import Target

__all__ = [
    "Container",
    "DataDirectory",
    "Force",
    "Labels",
    "Pids",
    "Port",
    "TargetChoice",
    "create_output",
    "parse_duration",
    "parse_labels",
    "warn",
]

DataDirectory = Annotated[
    str | None,
    typer.Option("-D", "--pgdata", metavar="DATADIR", help="The cluster with this data directory."),
]
Port = Annotated[
    int | None,
    typer.Option("--port", metavar="N", min=1, max=65535, help="The cluster on this port."),
]
Container = Annotated[
    str | None, typer.Option("--container", metavar="ID", help="The cluster in this container.")
]
Pids = Annotated[
    list[int] | None,
    typer.Option(
        "-p", "--pid", metavar="PID", help="A postmaster's whole cluster, or a backend. Repeatable."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Replace the output file if it exists.")]
Labels = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Store a label in the capture. Repeatable."),
]


@dataclass(frozen=True)
class TargetChoice:
    """The TARGET options as they were given."""

    data_directory: str | None = None
    port: int | None = None
    container: str | None = None
    pids: Sequence[int] | None = None

    @property
    def given(self) -> bool:
        return bool(self.pids) or (self.data_directory, self.port, self.container) != (None,) * 3

    def find(self) -> Target:
        # An unset shell variable must not turn into "whichever cluster is running".
        for flag, value in ("-D", self.data_directory), ("--container", self.container):
            if value == "":
                raise UsageError(f"{flag} is empty", "Give it a value, or leave it out.")
        if sys.platform != "linux":
            raise LwlockstatError(
                "looking into a running server needs Linux",
                "Record on the database host; `report` and `compare` work anywhere.",
            )
        from lwlockstat_probes.server.discover import find_target

        return find_target(
            data_directory=self.data_directory,
            port=self.port,
            container=self.container,
            pids=list(self.pids or ()),
        )


def parse_labels(pairs: Sequence[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not key or not equals or not pair.isprintable():
            raise UsageError(f"--label: {pair!r} is not KEY=VALUE", "Write it like variant=before.")
        if labels.setdefault(key, value) != value:
            raise UsageError(f"--label gives {key} two values", "Give each key once.")
    return labels
