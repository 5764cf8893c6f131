"""A temporary directory that goes away, with the server in it, however this process ends."""

import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from lwlockstat.errors import LwlockstatError

# This script waits for the end of its input, which comes when the workspace is closed or this
# process dies, even of SIGKILL. It then stops the server and removes the directory. It checks the
# postmaster's working directory first, because the PID may have passed to another process.
_CLEANER = """
read -r _
data=$1/data
if read -r pid <"$data/postmaster.pid" && [ "/proc/$pid/cwd" -ef "$data" ]; then
    kill -QUIT "$pid"
    for _ in $(seq 200); do
        [ "/proc/$pid/cwd" -ef "$data" ] || break
        sleep 0.05
    done
fi
rm -rf -- "$1"
"""


@contextmanager
def workspace(prefix: str) -> Iterator[Path]:
    """A directory that every user may enter. A server in its `data` is stopped at the end."""
    try:
        directory = Path(tempfile.mkdtemp(prefix=prefix)).resolve()
    except OSError as error:
        raise LwlockstatError(
            f"could not make a temporary directory: {error.strerror}",
            "Set TMPDIR to a directory that has room and that every user may enter.",
        ) from error
    cleaner = subprocess.Popen(
        ["/bin/sh", "-c", _CLEANER, "cleaner", directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with _unwind_on_sigterm():
        try:
            directory.chmod(0o755)
            yield directory
        finally:
            # After Ctrl-C, leaving `with cleaner` would wait only a quarter of a second for it.
            cleaner.communicate()


@contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Lets `with` blocks finish before the process ends, unless it has a handler of its own."""
    ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    )
    if ours:
        signal.signal(signal.SIGTERM, _exit)
    try:
        yield
    finally:
        if ours and signal.getsignal(signal.SIGTERM) is _exit:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)
