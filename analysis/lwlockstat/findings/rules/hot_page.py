"""BufferContent: many processes want the same page."""

from collections import Counter

from lwlockstat.capture.causes import RelationRef
from lwlockstat.findings.case import Case
from lwlockstat.findings.finding import Finding, at_least, sentences
from lwlockstat.findings.rules import caches
from lwlockstat.tables.instances import relation_name

LOCKS = ("BufferContent", "buffer_content")

_ADVICE = {
    "index": "Ascending keys send every insert to the index's last page. Lead the key with a "
    "column that differs between sessions, hash-partition the table, or drop the index if unused.",
    "sequence": "Give the sequence a CACHE, so that each session takes many values at once.",
    "table": "Spread the busy rows over more pages (a lower fillfactor, then a rewrite), split "
    "hot counters into several rows, or let fewer sessions at them at once.",
}
_UNKNOWN = (
    "Find the page with `--table instances`, from a recording with --dsn. Spread a table's busy "
    "rows over more pages; for an index, avoid keys that only ascend."
)


def explain(case: Case) -> Finding:
    lost, names = case.waited(LOCKS), case.summary.names
    rows = [row for row in case.instances("BufferContent") if row.relation]
    relations: Counter[RelationRef] = Counter()
    for row in rows:
        assert row.relation is not None
        relations[row.relation] += row.wait_ns
    if not relations:
        return case.finding("hot_page", LOCKS, "", _UNKNOWN)
    ref, ns = relations.most_common(1)[0]
    blocks: Counter[int | None] = Counter()
    for row in rows:
        if row.relation == ref:
            blocks[row.block] += row.wait_ns
    known = names.relations.get(ref)
    kind = known.kind if known and known.kind else "relation"
    block, block_ns = blocks.most_common(1)[0]
    where = f"block {block}" if block_ns > ns / 2 else f"{len(blocks)} pages"
    share = at_least(block_ns if block_ns > ns / 2 else ns, lost)
    evidence = f"{share} is on {where} of {kind} {relation_name(ref, names)}."
    advice = _ADVICE.get(kind, _UNKNOWN)
    if case.on_standby:
        advice = sentences("Only replay changes pages here.", caches.from_primary(case), advice)
    return case.finding("hot_page", LOCKS, evidence, advice)
