"""What the user chose to trace."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Target:
    """PIDs are as this process sees them; the directories are as the server sees them."""

    postmaster_pid: int
    # The chosen backends; None for the whole cluster.
    pids: tuple[int, ...] | None = None
    data_directory: str | None = None
    port: int | None = None
    # The first of unix_socket_directories.
    socket_directory: str | None = None
    # Device and inode of the data directory and of the mount namespace. They outlive a restart.
    directory_id: tuple[int, int] | None = None
    namespace_id: tuple[int, int] | None = None

    @property
    def executable(self) -> Path:
        """Reaches the running binary even in a container, or after an upgrade replaced it."""
        return Path(f"/proc/{self.postmaster_pid}/exe")

    @property
    def printable_directory(self) -> str | None:
        """The server chose this text, so control characters and stray bytes are escaped."""
        directory = self.data_directory
        return directory and "".join(c if c.isprintable() else ascii(c)[1:-1] for c in directory)

    def __str__(self) -> str:
        port = f"port {self.port}" if self.port else None
        parts = (f"PID {self.postmaster_pid}", port, self.printable_directory)
        return ", ".join(part for part in parts if part)
