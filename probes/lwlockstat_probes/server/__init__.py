"""The running server: finding it, and reading its memory. Nothing here writes to it."""
