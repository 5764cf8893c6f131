"""Everything that leaves a recording: records for the sinks, and words for the terminal."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from lwlockstat.capture.records import Record
from lwlockstat.errors import LwlockstatError
from lwlockstat_cli import messages
from lwlockstat_cli.recording.capture_file import Output
from lwlockstat_cli.recording.delivery import Courier
from lwlockstat_cli.recording.stop import Timer

Sink = Callable[[Record], object]

# Records that may wait for a blocked output, which bounds the memory that it can cost.
MAX_BACKLOG = 2000
_MAX_UNSAID = 100
# After a stop request, an output that takes nothing for this long is given up.
_PATIENCE_S = 3.0


class Outlets:
    def __init__(
        self, output: Output | None, sinks: Iterable[Sink], timer: Timer, *, quiet: bool
    ) -> None:
        self._output = output
        self._timer = timer
        consumers: list[Callable[[list[Record]], None]] = [output.write] if output else []
        consumers += [partial(_one_by_one, sink) for sink in sinks]
        self._couriers = [Courier(consumer, timer.stop) for consumer in consumers]
        self._terminal = None if quiet else Courier(_call_each, timer.stop)

    def emit(self, records: Sequence[Record]) -> None:
        for courier in self._couriers:
            courier.send(list(records))

    def warn(self, message: str) -> None:
        self._tell(messages.warn, message)

    def say(self, message: str) -> None:
        self._tell(messages.say, message)

    def progress(self, text: str) -> None:
        if self._terminal is not None and not self._terminal.pending:
            self._tell(messages.show_progress, text)

    def settle(self, timeout: float) -> None:
        """Give the records so far a moment to arrive."""
        for courier in self._couriers:
            courier.flush(timeout / len(self._couriers))

    def check_backlog(self) -> None:
        if any(courier.pending > MAX_BACKLOG for courier in self._couriers):
            raise LwlockstatError(
                f"the recording stopped because its output fell {MAX_BACKLOG} records behind",
                "Write to a local file, or make --interval longer.",
            )

    def finish(self) -> None:
        """Wait for what is on its way, close the output, and raise the first failure."""
        self._tell(messages.show_progress, "")
        unsaved = [self._wait_for(courier) for courier in self._couriers]
        if self._terminal is not None:
            self._terminal.flush(_PATIENCE_S)
            self._terminal.close()
        # An output that is stuck in a write cannot be closed.
        if self._output is not None and not unsaved[0]:
            self._output.close()
        for courier in self._couriers:
            if courier.failure is not None:
                raise courier.failure
        if any(unsaved):
            raise LwlockstatError(
                f"the output is blocked, so the last {max(unsaved)} records were not saved",
                "Check the program or the file system that takes the capture.",
            )

    def _wait_for(self, courier: Courier[Record]) -> int:
        """Like any writer, wait for a slow reader as long as nobody asks us to stop."""
        while True:
            was_stopped, before = self._timer.stopped, courier.pending
            if courier.flush(_PATIENCE_S if was_stopped else 0.1):
                break
            if was_stopped and courier.pending == before:
                break
        courier.close()
        return courier.pending

    def _tell(self, show: Callable[[str], None], text: str) -> None:
        if self._terminal is not None and self._terminal.pending < _MAX_UNSAID:
            self._terminal.send([partial(show, text)])


def _one_by_one(sink: Sink, records: list[Record]) -> None:
    for record in records:
        sink(record)


def _call_each(actions: list[Callable[[], None]]) -> None:
    for action in actions:
        action()
