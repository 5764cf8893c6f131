"""What a scenario is."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lwlockstat_cli.cluster import Setting


@dataclass(frozen=True)
class Scenario:
    about: str
    # The rule of the findings that should name it.
    cause: str | None = None
    # pgbench's transaction; its built-in TPC-B when empty.
    script: str = ""
    clients: int = 32
    protocol: Literal["simple", "prepared"] = "prepared"
    # Transactions a second; as many as possible when None.
    rate: int | None = None
    # pgbench's own tables are made at this scale, unless it is 0.
    scale: int = 0
    setup: str = ""
    # Begins a transaction that another session then keeps open throughout.
    open_transaction: str = ""
    # Run after that, and before the load.
    then: str = ""
    settings: dict[str, Setting] = field(default_factory=dict)
    # The traced server is a standby, and this is its load while `script` runs on the primary.
    standby_script: str = ""
    level: Literal["light", "full"] = "light"
    tables: tuple[str, ...] = ("findings", "locks")
    # The remedy in words, and as the fields that it changes.
    remedy: str = ""
    changes: dict[str, Any] = field(default_factory=dict)

    def fixed(self) -> "Scenario":
        changes = dict(self.changes)
        changes["settings"] = self.settings | changes.get("settings", {})
        return replace(self, about=f"{self.about}. Fixed: {self.remedy}", **changes)
