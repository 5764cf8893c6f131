"""Incidents with a known cause and a known fix, provoked with only SQL, settings and pgbench.

`lwlockstat demo` shows them, and `make scorecard` checks that each is named and that its fix helps.
"""

from lwlockstat.errors import UsageError
from lwlockstat_cli.lab.scenarios import healthy, heavyweight, lwlocks, operations, queries, writes
from lwlockstat_cli.lab.scenarios.scenario import Scenario

__all__ = ["SCENARIOS", "TOUR", "Scenario", "choose_scenario"]

TOUR = Scenario(
    "pgbench's TPC-B, with every acquire and release traced",
    # With ten branches for each client, few wait for each other's rows.
    clients=3,
    scale=30,
    settings={"synchronous_commit": "on"},
    level="full",
    tables=("commands",),
)

SCENARIOS: dict[str, Scenario] = {
    name: scenario
    for area in (healthy, lwlocks, heavyweight, writes, queries, operations)
    for name, scenario in area.SCENARIOS.items()
}


def choose_scenario(name: str | None, fixed: bool) -> Scenario:
    scenario = TOUR if name is None else SCENARIOS.get(name.lower().replace("_", "-"))
    if scenario is None:
        raise UsageError(f"there is no scenario `{name}`", f"Choose from: {', '.join(SCENARIOS)}.")
    if fixed and not scenario.remedy:
        fixable = ", ".join(name for name, each in SCENARIOS.items() if each.remedy)
        raise UsageError("--fixed needs a scenario with a remedy", f"Choose from: {fixable}.")
    return scenario.fixed() if fixed else scenario
