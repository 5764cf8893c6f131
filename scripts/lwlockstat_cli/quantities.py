"""Durations, sizes and shares as people type them."""

import re

from lwlockstat.errors import UsageError

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12})"
_DURATION_PART = rf"{_NUMBER}\s*(ms|sec|s|min|m|h|d|w)\s*"


def parse_duration(text: str, flag: str = "duration", *, allow_zero: bool = False) -> float:
    """Seconds, from `500ms`, `90`, `90s`, `4m`, `1h30m` or `7d`."""
    spelled = text.strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART})+", spelled):
        raise UsageError(
            f"{flag}: {text!r} is not a length of time",
            "Give a number and a unit, such as 500ms, 30s, 4m, 1h30m or 7d.",
        )
    parts = re.findall(_DURATION_PART, spelled)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds == 0 and not allow_zero:
        raise UsageError(f"{flag} must be longer than zero", "Give a time such as 30s.")
    return seconds


def format_duration(seconds: float) -> str:
    """The short spelling that parse_duration reads, to the second from a minute up."""
    if seconds < 60:
        return f"{round(seconds, 3):g}s"
    left, text = round(seconds), ""
    for unit in "dhms":
        count, left = divmod(left, int(_SECONDS[unit]))
        text += f"{count}{unit}" if count else ""
    return text


def parse_size(text: str, flag: str = "size") -> int:
    """Bytes, from `64kB`, `100MB` or `2GiB`. As in PostgreSQL, a kilobyte has 1024."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])i?)?b?", text.strip().lower())
    size = int(float(match[1]) * _BYTES[match[2] or ""]) if match else 0
    if size == 0:
        raise UsageError(f"{flag}: {text!r} is not a size", "Give a size such as 100MB or 2GB.")
    return size


def parse_percent(text: str, flag: str = "share") -> float:
    """A fraction, from `2%`. The sign is required, because a bare 0.5 could mean either."""
    match = re.fullmatch(rf"{_NUMBER}\s*%", text.strip())
    if not match or not 0 < float(match[1]) < 100:
        raise UsageError(
            f"{flag}: {text!r} is not a percentage between 0 and 100", "Write it like 2%."
        )
    return float(match[1]) / 100
