"""Which files of a folder to read."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
# Finished reports, notes and scripts, which never hold input.
_NOT_DATA = frozenset(
    ".conf .htm .html .jpg .lock .md .parquet .pdf .pid .png .py .sh .sql .svg .toml".split()  # noqa: SIM905
)
_UNFINISHED = (".part", ".partial", ".tmp", ".bak", ".orig", "~")


def natural_order(name: str) -> list[int | str]:
    """A sort key that puts run-2 before run-10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in _COMPRESSED else path


def _raise(error: OSError) -> None:
    raise error


def candidates(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file that may hold data, with the reason to leave it out if there is one."""
    seen = set()
    for directory, folders, files in os.walk(folder, onerror=_raise, followlinks=True):
        real = Path(directory).resolve()
        # A server's data directory is large, and not ours to read.
        if real in seen or "PG_VERSION" in files:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted((f for f in folders if not f.startswith(".")), key=natural_order)
        for name in sorted(files, key=natural_order):
            path = Path(directory, name)
            plain = uncompressed_name(path)
            if name.startswith(".") or plain.suffix.lower() in _NOT_DATA:
                continue
            if not path.is_file():
                yield path, "not an ordinary file"
            elif name.endswith(_UNFINISHED):
                yield path, "unfinished or a backup, by its name"
            elif plain != path and plain.is_file():
                yield path, "also there uncompressed"
            else:
                yield path, None
