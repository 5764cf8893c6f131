"""However the same spans are divided into intervals and files, the tables are the same."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lwlockstat import table_records
from lwlockstat.capture.causes import BlameRow, Causes, Holder
from lwlockstat.capture.interval import Spread
from lwlockstat.summary import totals
from tests.support.synthetic import header, interval, lock_row, spans, summary_of, table_of

seeded = settings(derandomize=True, max_examples=40)
# A wait: its lock, its phase, its length, its holder, and the interval in which it ends.
waits = st.lists(
    st.tuples(
        st.sampled_from(["A", "B", "C"]),
        st.sampled_from("EeS"),
        st.integers(0, 40).flatmap(lambda bits: st.integers(0, 2**bits)),
        st.integers(1, 4),
        st.integers(0, 7),
    ),
    min_size=1,
    max_size=40,
)


def interval_of(number, chosen):
    rows = []
    for lock, phase in sorted({wait[:2] for wait in chosen}):
        own = [wait for wait in chosen if wait[:2] == (lock, phase)]
        queue = Spread(len(own), sum(wait[3] for wait in own), max(wait[3] for wait in own))
        timing = spans(*(wait[2] for wait in own), probe_ns=500)
        rows.append(lock_row(lock, 1, "shared", phase, wait=timing, queue=queue))
    blame = [BlameRow(lock, 1, ns, Holder(pid)) for lock, _, ns, pid, _ in chosen]
    return interval(number, *rows, causes=Causes(blame=blame))


def intervals_of(all_waits):
    return [interval_of(n, [wait for wait in all_waits if wait[4] == n]) for n in range(8)]


def contents(name, *captures, **options):
    records = table_records(table_of(name, *captures, **options))
    return sorted(str({**record, "wait_per_s": None}) for record in records)


@seeded
@given(waits, st.integers(0, 8), st.sampled_from([1, 5, 1000]))
def test_division_and_order_change_nothing(all_waits, cut, batch):
    parts = intervals_of(all_waits)
    whole = [header(), interval_of(0, all_waits)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(totals, "_BATCH_ROWS", batch)
        for name in ("locks", "queues", "blame"):
            divided = contents(name, [header(), *parts[cut:]], [header(), *parts[:cut]])
            assert divided == contents(name, whole)


@seeded
@given(waits, st.sampled_from([("lock",), ("phase",), ("mode",), ("cycle",), ("lock", "file")]))
def test_any_grouping_keeps_the_count_the_total_and_the_maximum(all_waits, by):
    parts = intervals_of(all_waits)
    for number, part in enumerate(parts):
        part.cycle = number % 3
    rows = table_of("locks", [header(), *parts[:4]], [header(), *parts[4:]], by=by).rows
    lengths = [wait[2] for wait in all_waits]
    assert sum(row["wait_count"] for row in rows) == len(lengths)
    assert sum(row["wait_ms"] for row in rows) == pytest.approx(sum(lengths) / 1e6)
    assert max(row["wait_max_ms"] for row in rows) == max(lengths) / 1e6


@seeded
@given(waits)
def test_percentiles_are_within_the_true_value_s_bucket(all_waits):
    (row,) = table_of("locks", [header(), *intervals_of(all_waits)], by=("mode",)).rows
    lengths = sorted(wait[2] for wait in all_waits)
    for percent in (50, 99):
        true = lengths[-(-len(lengths) * percent // 100) - 1]
        assert true / 2 - 1 <= row[f"wait_p{percent}_ms"] * 1e6 <= 2 * true + 2
    assert row["wait_p50_ms"] <= row["wait_p99_ms"] <= row["wait_max_ms"]


@seeded
@given(waits)
def test_reading_between_records_changes_neither_the_sums_nor_the_records(all_waits):
    records = [header(), *intervals_of(all_waits)]
    untouched = copy.deepcopy(records)
    summary = summary_of()
    for record in records:
        summary.add(record)
        assert summary.overall().totals.intervals == records.index(record)
    assert summary.overall().totals == summary_of(records).overall().totals
    assert records == untouched
