"""What a study needs from the servers that it runs on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from lwlockstat_cli.sweep.loads import Access
from lwlockstat_cli.sweep.variants import Variant
from lwlockstat_probes.server.target import Target


@dataclass(frozen=True)
class Stage:
    """A server that is ready for one run."""

    # None when it is on another host.
    target: Target | None
    # For the sampler; None goes over the local socket as the cluster's owner.
    dsn: str | None = field(repr=False)
    access: Access


class Servers(Protocol):
    def describe(self) -> dict[str, str]:
        """What must stay the same for runs to belong together. Holds no password."""

    def prepared(self, variants: list[Variant]) -> AbstractContextManager[None]:
        """Everything slow or likely to fail, before the first run."""

    def stage(self, variant: Variant) -> AbstractContextManager[Stage]: ...
