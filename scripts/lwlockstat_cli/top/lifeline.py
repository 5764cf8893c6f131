"""Ends `top` when its terminal goes away, whatever state the screen is in."""

import os
import select
import sys
import threading
from collections.abc import Callable

_LOOK_S = 0.2
_GRACE_S = 2.0


def end_with_terminal(stop: Callable[[], None], finish: Callable[[], object]) -> None:
    """Call `stop` and then `finish` on a hang-up, which under nohup or sudo brings no signal.

    Textual waits for ever for a dead terminal to take its output, so if the process is still there
    once everything is detached and saved, this ends it.
    """

    def watch() -> None:
        poller = select.poll()
        # With no events asked for, only a hang-up or an error ends the wait.
        poller.register(sys.stdin.fileno(), 0)
        # macOS cannot poll a terminal, and reports an error at once.
        while poller.poll() and os.isatty(sys.stdin.fileno()):
            threading.Event().wait(_LOOK_S)
        try:
            stop()
            finish()
        finally:
            threading.Event().wait(_GRACE_S)
            os._exit(0)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
