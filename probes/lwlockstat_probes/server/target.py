"""What the user chose to trace."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    """PIDs are as this process sees them; the directory is as the server sees it."""

    postmaster_pid: int
    # The chosen backends; None for the whole cluster.
    pids: tuple[int, ...] | None = None
    data_directory: str | None = None
    port: int | None = None

    @property
    def executable(self) -> Path:
        """Reaches the running binary even in a container, or after an upgrade replaced it."""
        return Path(f"/proc/{self.postmaster_pid}/exe")
