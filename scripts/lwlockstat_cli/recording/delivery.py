"""Hands things to a slow consumer without ever making the recorder wait."""

import collections
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Courier(Generic[Item]):
    """A queue and a thread for one consumer.

    A blocked pipe, terminal or disk holds up only this thread, so probes still come off on time.
    """

    def __init__(
        self, deliver: Callable[[list[Item]], None], on_failure: Callable[[], None]
    ) -> None:
        self.failure: Exception | None = None
        # Queued or being delivered.
        self.pending = 0
        self._deliver = deliver
        self._on_failure = on_failure
        self._batches: collections.deque[list[Item]] = collections.deque()
        self._changed = threading.Condition()
        self._closed = False
        threading.Thread(target=self._run, name="courier", daemon=True).start()

    def send(self, batch: list[Item]) -> None:
        with self._changed:
            if batch and self.failure is None:
                self._batches.append(batch)
                self.pending += len(batch)
                self._changed.notify_all()

    def flush(self, timeout: float) -> bool:
        """Whether everything was delivered, or had failed, within the timeout."""
        with self._changed:
            return self._changed.wait_for(lambda: not self.pending, timeout)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while batch := self._next():
            try:
                self._deliver(batch)
            except Exception as error:
                self.failure = error
                self._on_failure()
            with self._changed:
                self.pending -= len(batch)
                if self.failure is not None:
                    self._batches.clear()
                    self.pending = 0
                self._changed.notify_all()

    def _next(self) -> list[Item] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._batches or self._closed)
            return self._batches.popleft() if self._batches else None
