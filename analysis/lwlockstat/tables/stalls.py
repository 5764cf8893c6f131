"""The stalls table: each episode in which processes piled up behind LWLocks."""

from lwlockstat.findings.episodes import Episode, find_episodes
from lwlockstat.summary import ReportOptions, Summary
from lwlockstat.summary.evidence import KEPT_PILEUPS
from lwlockstat.summary.groups import group_key
from lwlockstat.tables.common import chosen_keys, with_group_columns
from lwlockstat.tables.model import Column, Mark, Row, Table

_COLUMNS = (
    Column("start", "instant", key=True),
    Column("seconds", "duration", "s", "seconds", decimals=1),
    Column("peak_waiters", "count", label="peak waiters"),
    Column("lock", label="first lock"),
    Column("kind"),
    Column("holder_pid", "id", label="holder"),
    Column("holder_wait_event", label="its wait event"),
    Column("holder_type", label="its type", panel=1),
    Column("holder_query_id", "wide_id", label="its query ID", panel=1),
    Column("holder_query", label="its query", panel=1),
    Column("note", label="", panel=1),
)


def build(summary: Summary, options: ReportOptions) -> Table:
    chosen_keys(options, ())
    table = Table("stalls", "Stalls", with_group_columns(options, _COLUMNS), text_rows=25)
    table.notes = ["A stall is a wait of a second or more, or a second of unusually many waiters."]
    looked = any(summary.evidence.crowds.values())
    table.empty = "No stall." if looked else "Stalls are looked for by the libbpf collector."
    for episode in find_episodes(summary):
        row, run = _row(episode, summary), episode.run
        row.values.update(zip(options.splits, group_key(options.splits, run, None), strict=True))
        table.rows.append(row)
    if table.rows and len(summary.evidence.pileups) >= KEPT_PILEUPS:
        table.notes.append("Only the worst moments were kept. --since and --until find the rest.")
    return table


def _row(episode: Episode, summary: Summary) -> Row:
    row = Row({"start": episode.start, "lock": episode.lock, "kind": episode.kind})
    cut = ["began earlier"] * episode.began_earlier + ["ongoing"] * episode.ongoing
    row.set("seconds", episode.seconds, Mark.LOWER_BOUND if cut else Mark.ESTIMATE)
    row.set("peak_waiters", episode.peak_waiters)
    row.set("note", ", ".join(cut) or None)
    if holder := episode.holder:
        row.values.update(
            holder_pid=holder.pid,
            holder_type=holder.backend_type,
            holder_wait_event=holder.wait_event,
            holder_query_id=holder.query_id,
            holder_query=summary.names.query(holder.query_id),
        )
    return row
