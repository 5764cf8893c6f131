"""A uprobe traps in every process that runs the binary, so other clusters need consent."""

from lwlockstat.errors import LwlockstatError
from lwlockstat_probes.collectors.base import TraceOptions
from lwlockstat_probes.server.target import Target


class SharedBinaryError(LwlockstatError):
    def __init__(self, others: list[Target], *, appeared: bool) -> None:
        cause = (
            "tracing stopped, because another cluster started on the same binary"
            if appeared
            else "another cluster runs the same binary"
        )
        super().__init__(
            f"{cause}, and probes on every lock or message would slow it down: {_listing(others)}",
            "Use --level light without --commands, --budget 2% or -p with some backends, "
            "or accept that with --allow-shared-binary.",
        )


def needs_consent(target: Target, options: TraceOptions) -> bool:
    """Chosen backends and budgets are attached by PID, which spares everyone else."""
    hot_probes = options.level == "full" or options.commands
    return target.pids is None and hot_probes and options.budget is None


def sharing_notice(others: list[Target], options: TraceOptions) -> str:
    if needs_consent(others[0], options):
        effect = "is slowed down as much as the traced one, and is not counted"
    else:
        effect = "has its sleeps pass through the probes, uncounted"
    return f"Another cluster runs the same binary, and {effect}: {_listing(others)}."


def _listing(others: list[Target]) -> str:
    more = f"; and {len(others) - 3} more" if len(others) > 3 else ""
    return "; ".join(map(str, others[:3])) + more
