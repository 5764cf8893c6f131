"""A tracer that runs as a child process and prints its totals again and again."""

import ctypes
import math
import os
import resource
import signal
import subprocess
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lwlockstat.capture.script_lines import ScriptOutput
from lwlockstat.capture.script_totals import ScriptTotals
from lwlockstat.errors import CellError, LwlockstatError

_PR_SET_PDEATHSIG = 1
# A tracer's compiler can run away, and must not take the database's memory with it.
_MOST_MEMORY = 2 << 30
# Noise that would push the cause of a failure out of the message.
_HARMLESS = ("RLIMIT_MEMLOCK", "failed to detach probe", "uprobe_events", "warnings generated")


@dataclass(frozen=True)
class Report:
    totals: ScriptTotals
    losses: Counter[str]
    # CLOCK_MONOTONIC when the script asked for it, and when it began to arrive. The tracer reads
    # the totals just before the second.
    due_ms: int
    arrived_ns: int


class ScriptProcess:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        self._name = name
        self._changed = threading.Condition()
        self._process: subprocess.Popen[str] | None = None
        self._report: Report | None = None
        self._failure: str | None = None
        self._last_messages: deque[str] = deque(maxlen=6)
        self._launched = threading.Event()
        # PR_SET_PDEATHSIG fires when the thread that forked ends, so the reading thread forks.
        self._thread = threading.Thread(target=self._run, args=(command,), daemon=True)
        self._thread.start()
        self._launched.wait()

    def _run(self, command: Sequence[str]) -> None:
        prctl, parent = ctypes.CDLL(None).prctl, os.getpid()
        limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
        limit = _MOST_MEMORY if limit == resource.RLIM_INFINITY else min(limit, _MOST_MEMORY)

        def confine() -> None:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != parent:
                os._exit(1)

        try:
            self._process = process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                cwd="/",
                # Ctrl-C is for the recorder, which still wants one more report.
                start_new_session=True,
                preexec_fn=confine,
            )
            self._launched.set()
            with process:
                try:
                    self._read(process)
                finally:
                    process.kill()
            status = process.returncode
            how = signal.strsignal(-status) if status < 0 else f"status {status}"
            failure = "\n".join([f"{self._name} ended unasked ({how})", *self._last_messages])
        except (OSError, CellError) as error:
            failure = f"cannot run {self._name} or read its output: {error}"
        with self._changed:
            self._failure = failure
            self._changed.notify_all()
        self._launched.set()

    def _read(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout is not None
        run, suspended_ms, arrived_ns = None, 0, 0
        for line in process.stdout:
            if line.strip() and line[0] != "@" and not any(each in line for each in _HARMLESS):
                self._last_messages.append(line.strip()[:300])
            if run is None:
                if run := ScriptOutput.starting_at(line):
                    suspended_ms = _suspended_ms(run.clock_ms)
                continue
            before, reading = run.totals, run.reading
            run.feed(line)
            if run.reading is not None and run.reading is not reading:
                arrived_ns = time.monotonic_ns()
                self._last_messages.clear()
            elif run.totals is not None and run.totals is not before:
                clock_ms = run.clock_ms + run.totals.ms
                with self._changed:
                    self._report = Report(
                        run.totals, run.losses.copy(), clock_ms - suspended_ms, arrived_ns
                    )
                    self._changed.notify_all()

    def check(self) -> None:
        if self._failure is not None:
            raise LwlockstatError(
                self._failure, "`lwlockstat doctor` says which collectors work here."
            )

    def report_after(self, due_ms: int, timeout_s: float) -> Report:
        """The newest report, once there is one that the script asked for after that moment."""

        def fresh() -> Report | None:
            return self._report if self._report and self._report.due_ms >= due_ms else None

        with self._changed:
            # In short waits, so that time in which this process was stopped is not held against
            # the tracer.
            for _ in range(math.ceil(timeout_s)):
                if self._changed.wait_for(lambda: fresh() or self._failure, 1.0):
                    break
            if report := fresh():
                return report
        self.check()
        raise LwlockstatError(
            f"{self._name} printed no totals for {timeout_s:g} s",
            "Trace fewer backends, or use --collector libbpf.",
        )

    def reports_after(self, report: Report, timeout_s: float) -> Iterator[Report]:
        while True:
            yield (report := self.report_after(report.due_ms + 1, timeout_s))

    def kill(self) -> None:
        """All that a tracer holds is descriptors, so the kernel takes its probes out."""
        if self._process is not None:
            self._process.kill()

    def wait(self) -> None:
        self._thread.join()


def _suspended_ms(clock_ms: int) -> int:
    """How far a tracer's clock is ahead of CLOCK_MONOTONIC: it may be CLOCK_BOOTTIME."""
    monotonic_ms = time.monotonic_ns() // 1_000_000
    if clock_ms <= monotonic_ms:
        return 0
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000 - monotonic_ms
