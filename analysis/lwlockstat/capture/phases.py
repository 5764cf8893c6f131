"""The names of the protocol phases, which a capture stores as one letter."""

PHASE_NAMES = {
    "P": "Parse",
    "B": "Bind",
    "E": "Execute",
    "S": "Sync",
    "Q": "simple query",
    "D": "Describe",
    "C": "Close",
    "H": "Flush",
    "F": "function call",
    "X": "Terminate",
    "d": "CopyData",
    "c": "CopyDone",
    "f": "CopyFail",
    "-": "no message",
    "?": "unknown",
}


def phase_name(letter: str) -> str | None:
    return PHASE_NAMES.get(letter)
