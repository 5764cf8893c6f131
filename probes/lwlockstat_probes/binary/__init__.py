"""The server binary: its symbols, its code, and where to put probes in it."""
