"""A program in a real terminal: a tmux server with a socket of its own."""

import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.waiting import wait_until


class Terminal:
    def __init__(self, *command: object, size: tuple[int, int] = (80, 24)) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="lwlockstat-tmux-")
        self._pid_file = Path(self._folder.name, "pid")
        program = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', self._pid_file, *command]
        line = f"timeout --foreground -s KILL 120 {shlex.join(map(str, program))}"
        self._tmux(
            *("new-session", "-d", "-x", size[0], "-y", size[1]),
            *("sh", "-c", f"{line}; echo status $?; sleep 120", ";", "set", "status", "off"),
        )

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_up()
        self._folder.cleanup()

    @property
    def pid(self) -> int:
        return int(wait_until(lambda: self._pid_file.exists() and self._pid_file.read_text()))

    @property
    def screen(self) -> str:
        return self._tmux("capture-pane", "-p")

    def expect(self, *texts: str, without: str = "\0") -> str:
        """Returns the screen once it shows all of these."""
        deadline = time.monotonic() + 30
        while True:
            screen = self.screen
            if all(text in screen for text in texts) and without not in screen:
                return screen
            assert time.monotonic() < deadline, f"expected {texts} on:\n{screen}"
            time.sleep(0.05)

    def press(self, *keys: str) -> None:
        self._tmux("send-keys", *keys)

    def resize(self, columns: int, lines: int) -> None:
        self._tmux("resize-window", "-x", columns, "-y", lines)

    def hang_up(self) -> None:
        self._tmux("kill-server", check=False)

    def _tmux(self, *arguments: object, check: bool = True) -> str:
        start = ["tmux", "-u", "-f", os.devnull, "-S", f"{self._folder.name}/socket"]
        return subprocess.run(
            [*start, *map(str, arguments)],
            env=os.environ | {"LC_ALL": "C.UTF-8", "TZ": "UTC"},
            capture_output=True,
            encoding="utf-8",
            check=check,
            timeout=30,
        ).stdout
