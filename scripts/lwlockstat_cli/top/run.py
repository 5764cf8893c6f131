"""Feeds the screen from a running server or from files."""

import signal
import threading
from collections.abc import Callable, Iterator

from lwlockstat.capture.records import Notice
from lwlockstat.errors import LwlockstatError
from lwlockstat.readers import Source, read_sources
from lwlockstat_cli.recording import Plan, Recording, stopped_by_signals
from lwlockstat_cli.recording.capture_file import Output
from lwlockstat_cli.top.app import TopApp
from lwlockstat_cli.top.lifeline import end_with_terminal
from lwlockstat_cli.top.player import Player
from lwlockstat_cli.top.tape import Tape
from lwlockstat_probes import clock
from lwlockstat_probes.server.target import Target

# The intervals that one can step back through.
LIVE_INTERVALS = 900
REPLAY_INTERVALS = 100_000


class _Ending:
    """A request to end. It takes no lock, because signal handlers make it."""

    def __init__(self, also: Callable[[], None] = lambda: None) -> None:
        self.requested = False
        self._also = also

    def __call__(self) -> None:
        self.requested = True
        self._also()


def watch(target: Target, plan: Plan, output: Output | None) -> None:
    tape = Tape(LIVE_INTERVALS)
    recording = Recording(target, plan, [tape.add], output=output, quiet=True)
    ending = _Ending(recording.stop)

    def carry_on() -> bool:
        tape.ended = recording.wait(0)
        return not ending.requested

    def take_snapshot() -> None:
        from lwlockstat_probes.server import server, snapshot

        try:
            recording.add(snapshot.take_snapshot(server.Server(target)))
        except (LwlockstatError, OSError) as error:
            tape.add(Notice(clock.now(), f"No new snapshot: {error}."))

    with stopped_by_signals(ending):
        end_with_terminal(ending, recording.wait)
        with recording:
            _show(Player(tape, live=True), carry_on, take_snapshot)


def replay(files: list[str]) -> None:
    tape, ending = Tape(REPLAY_INTERVALS), _Ending()
    failures: list[Exception] = []
    ready = threading.Event()

    def load(sources: Iterator[Source]) -> None:
        try:
            for source in sources:
                tape.start_source(source.name)
                for record in source.records:
                    tape.add(record)
                    if tape.length:
                        ready.set()
        except Exception as error:
            failures.append(error)
        tape.ended = True
        ready.set()

    threading.Thread(target=load, args=(read_sources(files),), name="load", daemon=True).start()
    ready.wait()
    if tape.length:
        with stopped_by_signals(ending):
            end_with_terminal(ending, lambda: None)
            _show(Player(tape, live=False), lambda: not (ending.requested or failures))
    if failures:
        raise failures[0]
    if not tape.length:
        raise LwlockstatError(
            "there are no lock intervals to replay", "`lwlockstat report` shows what there is."
        )


def _show(
    player: Player, carry_on: Callable[[], bool], take_snapshot: Callable[[], None] | None = None
) -> None:
    failures: list[Exception] = []
    our_handler = signal.getsignal(signal.SIGTSTP)

    def on_tick() -> bool:
        # Textual's handler would suspend the process with the probes attached.
        signal.signal(signal.SIGTSTP, our_handler)
        try:
            return carry_on()
        except Exception as error:
            # Raised once the terminal is restored, or the message would vanish with the screen.
            failures.append(error)
            return False

    app = TopApp(player, on_tick=on_tick, take_snapshot=take_snapshot)
    app.run()
    if failures:
        raise failures[0]
    if app.return_code:
        raise LwlockstatError("the screen failed", "This is a bug. Report what is printed above.")
