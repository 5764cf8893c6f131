"""Reads captures, and what other programs wrote, as capture records. See docs/importing.md."""

from lwlockstat.readers.sources import Source, read_sources

__all__ = ["Source", "read_sources"]
