"""What a recording is to do."""

from dataclasses import dataclass, field

from lwlockstat_cli.recording.schedule import Schedule
from lwlockstat_probes.collectors.base import TraceOptions


@dataclass(frozen=True)
class SqlPlan:
    # None goes over the cluster's own socket, as its owner. Hidden, as it may hold a password.
    dsn: str | None = field(default=None, repr=False)
    poll_s: float = 0.5
    query_text: bool = False


@dataclass(frozen=True)
class Plan:
    schedule: Schedule = field(default_factory=Schedule)
    # None attaches no probes. Its `interval_s` is taken from the schedule.
    trace: TraceOptions | None = field(default_factory=TraceOptions)
    sql: SqlPlan | None = None
    # None picks the best that works.
    collector: str | None = None
    allow_shared_binary: bool = False
    labels: dict[str, str] = field(default_factory=dict)
