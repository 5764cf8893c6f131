"""What a script's running totals have grown by, although its reports are read while it runs."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice, pairwise

from lwlockstat.capture.script_totals import ScriptTotals, Subject, Values, complete_events
from lwlockstat_probes.collectors.script_process import Report

# Bounds the delay for a row that never agrees, such as one with a key in only one of two maps.
_MOST_LATER_REPORTS = 4
_PARTS_OF_CALLS = ((("wait_ns", 0), ("acquire_ns", 0)), (("failed_count", 0), ("acquire_count", 0)))


class GrowthReader:
    """Turns a script's running totals into what they have grown by since the last report.

    The scripts never clear a map, so no event can fall between a reading and a clearing. But an
    event adds to several maps, and a tracer reads them one by one, so a report can have a part of
    it. If that part were booked, the rest could not be: an interval cannot hold a time without a
    count, or a wait outside an acquisition.
    """

    def __init__(self, baseline: Report, later: Iterable[Report]) -> None:
        self._reported = ScriptTotals(baseline.totals.scripts)
        self._losses: Counter[str] = Counter()
        for subject, values in self.untorn(baseline, later).totals.counters.items():
            if ("health", 0) not in values:
                self._reported.counters[subject].update(values)

    def untorn(self, report: Report, later: Iterable[Report]) -> Report:
        """The report, with whole events on both sides of it in every row.

        Only the next report can show that a row was read within an event, by adding the rest. A
        row whose count and time were parted is taken from a later report.
        """
        counters = report.totals.counters.copy()
        torn = set(counters)
        for one, following in pairwise(chain([report], islice(later, _MOST_LATER_REPORTS))):
            for subject in list(torn):
                before, after = self._reported.counters[subject], _row(following, subject)
                cut = _row(one, subject)
                if report.totals.has("locks"):
                    cut = _within_calls(before, cut, after)
                if _is_paired(cut - before) and _is_paired(after - cut):
                    torn.remove(subject)
                counters[subject] = after if subject in torn else cut
            if not torn:
                break
        return replace(report, totals=replace(report.totals, counters=counters))

    def add_growth(self, report: Report, growth: ScriptTotals, losses: Counter[str]) -> None:
        """A part of an event that is still in the report is left for later."""
        totals = report.totals
        for subject, values in totals.counters.items():
            new = values - self._reported.counters[subject]
            if complete := complete_events(new, totals.has("locks")):
                self._reported.counters[subject].update(complete)
                growth.counters[subject].update(complete)
        if totals.waiting:
            growth.waiting, growth.ms = totals.waiting, totals.ms
        losses.update(report.losses - self._losses)
        self._losses = report.losses


def _row(report: Report, subject: Subject) -> Values:
    return report.totals.counters.get(subject, Counter())


def _is_paired(growth: Values) -> bool:
    """Whether each count has a time, and each time a count."""
    return complete_events(growth, has_calls=False) == growth


def _within_calls(before: Values, cut: Values, after: Values) -> Values:
    """The middle reading, with waits and failures moved to the side that has their calls.

    A contended row is off by a few waits in most reports, so taking it from a later one would
    only make its intervals uneven.
    """
    moved = cut.copy()
    for part, whole in _PARTS_OF_CALLS:
        least = after[part] - (after[whole] - cut[whole])
        most = before[part] + (cut[whole] - before[whole])
        moved[part] = min(max(cut[part], least), most)
    return moved
