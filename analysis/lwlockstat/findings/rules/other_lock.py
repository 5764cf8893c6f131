"""A costly lock that no rule knows."""

from collections import Counter

from lwlockstat.findings.case import Case
from lwlockstat.findings.finding import Finding, percent, sentences


def explain(case: Case, lock: str) -> Finding:
    holders: Counter[int] = Counter()
    for row in case.group.causes.blame:
        if row.lock == lock and row.holder:
            holders[row.holder.pid] += row.wait_ns
    evidence = [
        f"PID {pid} was the last holder for {percent(ns, case.waits[lock])} of it."
        for pid, ns in holders.most_common(1)
        if ns > case.waits[lock] / 2
    ]
    advice = "`--table blame,instances,queries` shows who holds it; `record --stacks` shows where."
    return case.finding("other_lock", [lock], sentences(*evidence), advice)
