"""WALWrite: commits queue behind the process that is writing and flushing WAL."""

from lwlockstat.findings.case import Case
from lwlockstat.findings.finding import Finding, sentences

LOCKS = ("WALWrite",)

_WAL_IO = ("walsync", "walwrite", "walinitsync", "walinitwrite")


def explain(case: Case) -> Finding:
    io = sum(amount for event, amount in case.blocked("IO").items() if event.lower() in _WAL_IO)
    evidence = sentences(
        "Processes queue here while one of them writes and flushes WAL.",
        io and f"Sleeping in those writes and flushes took {case.amount(io)}.",
    )
    if case.setting("synchronous_commit") == "off":
        advice = (
            "synchronous_commit is already off, so unless sessions turn it on, this is the volume "
            f"of WAL. Raise {case.now('wal_buffers')}, write less, or put pg_wal on faster storage."
        )
    else:
        advice = sentences(
            "Commit less often, or put pg_wal on storage that flushes faster. Where a crash may "
            "lose the last moments' commits, set synchronous_commit = off.",
            case.setting("commit_delay") == "0"
            and case.setting("fsync") != "off"
            and "A commit_delay of half a flush's time lets more commits share one.",
        )
    return case.finding("wal_flush", LOCKS, evidence, advice)
