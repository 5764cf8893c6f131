"""One pass over any number of captures, in bounded memory. Every table is built from the result."""

from lwlockstat.summary.groups import Group
from lwlockstat.summary.options import ReportOptions
from lwlockstat.summary.run import Run
from lwlockstat.summary.summary import Summary, summarize

__all__ = ["Group", "ReportOptions", "Run", "Summary", "summarize"]
