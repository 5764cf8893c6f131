"""One conclusion, and the means to word it."""

from dataclasses import dataclass


@dataclass
class Finding:
    cause: str
    lock: str | None
    # What findings are ranked by, in the unit of their case.
    lost: float
    evidence: str
    advice: str | None
    start: float | None = None


def sentences(*parts: object) -> str:
    """Joins those that are text, so that a rule can write `condition and "Sentence."`."""
    return " ".join(part for part in parts if part and isinstance(part, str))


def percent(part: float, whole: float) -> str:
    share = part / whole
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def at_least(part: float, whole: float) -> str:
    """For causes, whose lightest keys were not kept. Rounds down."""
    share = int(100 * part / whole)
    return "All of it" if share >= 100 else f"At least {share}%" if share else "Some of it"
