"""Runs a recording: the schedule, the probes and the samplers, into any sinks of records.

plan = Plan(Schedule(interval=1.0), TraceOptions(level="full"), SqlPlan(dsn))
with Recording(target, plan, [records.append], output=open_output(path), quiet=True):
    ...  # The probes are attached until the block ends.
"""

from lwlockstat_cli.recording.capture_file import new_file, open_output
from lwlockstat_cli.recording.plan import Plan, SqlPlan
from lwlockstat_cli.recording.recorder import Recording
from lwlockstat_cli.recording.schedule import Schedule
from lwlockstat_cli.recording.stop import stopped_by_signals

__all__ = [
    "Plan",
    "Recording",
    "Schedule",
    "SqlPlan",
    "new_file",
    "open_output",
    "stopped_by_signals",
]
