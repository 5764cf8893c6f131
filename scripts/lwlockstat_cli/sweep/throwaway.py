"""Clusters that the sweep makes, fills and removes: one for each variant."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lwlockstat.errors import LwlockstatError
from lwlockstat_cli.cluster import Cluster, Program, find_installation
from lwlockstat_cli.messages import say
from lwlockstat_cli.sweep.loads import Access, fingerprint, finish
from lwlockstat_cli.sweep.stage import Stage
from lwlockstat_cli.sweep.variants import Variant
from lwlockstat_probes.server.discover import find_target

_SPARE_CONNECTIONS = 20
_SLOW_S = 86_400
# What pgbench itself does before a run, here kept out of the recording.
_TIDY = "VACUUM pgbench_branches, pgbench_tellers; TRUNCATE pgbench_history"


class ThrowawayServers:
    """Only one runs at a time, so that no variant's vacuum or checkpoint disturbs another's."""

    is_local = True

    def __init__(self, variants: list[Variant], most_clients: int, init: str | None) -> None:
        self._installations = {v.name: find_installation(v.bindir) for v in variants}
        self._most_clients = most_clients
        self._init = init
        self._clusters: dict[str, Cluster] = {}

    @property
    def pgbench(self) -> Path:
        """One client for every build, so that the server is the only difference."""
        return next(iter(self._installations.values())).bindir / "pgbench"

    def describe(self) -> dict[str, str]:
        builds = {
            f"server of {name}": fingerprint((installation.bindir / "postgres").read_bytes())
            for name, installation in self._installations.items()
        }
        return builds | {"init": fingerprint(os.fsencode(self._init)) if self._init else "pgbench"}

    @contextmanager
    def prepared(self, variants: list[Variant]) -> Iterator[None]:
        with ExitStack() as clusters:
            for variant in variants:
                installation = self._installations[variant.name]
                say(f"Creating a PostgreSQL {installation.major} cluster for {variant.name}.")
                connections = max(100, self._most_clients + _SPARE_CONNECTIONS)
                settings = {"max_connections": str(connections), **variant.settings}
                cluster = Cluster(settings, bindir=installation.bindir)
                try:
                    self._clusters[variant.name] = clusters.enter_context(cluster)
                    self._fill(cluster, variant)
                except LwlockstatError as error:
                    raise LwlockstatError(f"{variant.name}: {error.message}", error.hint) from None
                _shut_down(cluster)
            yield

    @contextmanager
    def stage(self, variant: Variant) -> Iterator[Stage]:
        cluster = self._clusters[variant.name]
        cluster.start()
        if self._init is None:
            cluster.psql(_TIDY, timeout=_SLOW_S)
        yield Stage(find_target(pids=[cluster.pid]), cluster.dsn, Access(cluster.environment))
        _shut_down(cluster)

    def _fill(self, cluster: Cluster, variant: Variant) -> None:
        # With fewer branches than clients, TPC-B measures row locks instead of the server.
        scale = variant.scale or self._most_clients
        command: list[str | Path] = [self.pgbench, "--initialize", "--quiet", f"--scale={scale}"]
        command += ["--unlogged-tables"] * variant.unlogged
        if self._init is not None:
            command = ["/bin/sh", "-c", self._init]
        wanted = {"SCALE": str(scale), "TABLES": "unlogged" if variant.unlogged else "logged"}
        program = Program(command, timeout=_SLOW_S, environment=cluster.environment | wanted)
        finish(program, "--init" if self._init else "pgbench --initialize", lambda: None)


def _shut_down(cluster: Cluster) -> None:
    # A shutdown that takes too long is cut short, and recovery would empty unlogged tables.
    cluster.psql("CHECKPOINT", timeout=_SLOW_S)
    cluster.stop()
