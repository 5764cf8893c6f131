"""Following time off a CPU: exactly, at each context switch, or by looks where those are many.

bpf/looks.h says what a look does. This module decides which way is used, and runs the looks.
"""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lwlockstat_probes.ebpf.abi import native
from lwlockstat_probes.ebpf.effort import Effort
from lwlockstat_probes.ebpf.links import Links, run_iterator
from lwlockstat_probes.ebpf.look_pace import LookPace
from lwlockstat_probes.ebpf.program import Program

# Switches a second on each CPU. The program costs about 0.25% at the first figure. The gap between
# the two keeps a load near the threshold from changing back and forth.
_SAMPLED_ABOVE, _EXACT_BELOW = 4000, 2000
_CHOOSE_EVERY_NS = 1_000_000_000


class SwitchRate:
    """The whole host's, since the switch program runs for every task."""

    def __init__(self) -> None:
        self._at_ns, self._switches = time.monotonic_ns(), _switches_so_far()
        self._is_high: bool | None = None

    def is_high(self) -> bool:
        now_ns = time.monotonic_ns()
        if self._is_high is None or now_ns - self._at_ns >= _CHOOSE_EVERY_NS:
            before, self._switches = self._switches, _switches_so_far()
            rate = (self._switches - before) * 1e9 / (now_ns - self._at_ns) / (os.cpu_count() or 1)
            self._at_ns = now_ns
            self._is_high = rate > (_EXACT_BELOW if self._is_high else _SAMPLED_ABOVE)
        return self._is_high


def _switches_so_far() -> int:
    return int(Path("/proc/stat").read_bytes().partition(b"\nctxt ")[2].split(maxsplit=1)[0])


class OffCpuTracker:
    """It lasts as long as the loaded programs, and is attached and started for each cycle."""

    def __init__(self, program: Program, choice: str, rate: SwitchRate, effort: Effort) -> None:
        """`choice` is `auto`, `exact` or `sampled`."""
        self._program, self._rate, self._effort = program, rate, effort
        self._choice = choice if "probe_look" in program.loaded.programs else "exact"
        self._switch_link, self._look_link = Links(), Links()
        self._iterator: int | None = None
        self._thread: threading.Thread | None = None
        self._failure: OSError | None = None
        # A drain holds this, because it must find no look half done.
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._pace = LookPace(os.cpu_count() or 1)
        self._looked_ns = self._covered_ns = self._squares = 0
        self._starts_sampled = False

    def _should_sample(self) -> bool:
        return self._rate.is_high() if self._choice == "auto" else self._choice == "sampled"

    def attach(self) -> None:
        """Before the existing processes are entered."""
        self._starts_sampled = self._should_sample()
        if not self._starts_sampled:
            self._attach_switch_program()

    def start(self) -> None:
        """Once counting has begun."""
        self._pace.start_cycle()
        if self._starts_sampled:
            self._start_looks()

    def poll(self) -> None:
        if self._failure:
            raise self._failure
        if self._pace.can_judge:
            self._pace.judge(self._program.totals()[native.HOLDERS_FOUND_ASLEEP])
        if (sample := self._should_sample()) == bool(self._thread):
            return
        if sample:
            self._start_looks()
            self._switch_link.close()
        else:
            self._attach_switch_program()
            self._stop_thread()
            self._program.set(looks_since_ns=0)
            self._look()

    @contextmanager
    def up_to_date(self) -> Iterator[None]:
        """Within this, every process's time is recorded up to about now, and no look runs."""
        with self._lock:
            if self._thread:
                self._look()
            yield

    def take_coverage(self) -> tuple[int, int]:
        """The time that looks covered since the last call, and what a typical one stood for."""
        with self._lock:
            covered_ns, squares = self._covered_ns, self._squares
            self._covered_ns = self._squares = 0
        return covered_ns, squares // (covered_ns or 1)

    def detach(self) -> None:
        self._stop_thread()
        self._switch_link.close()
        self._program.set(looks_since_ns=0)

    def close(self) -> None:
        self._look_link.close()

    def _attach_switch_program(self) -> None:
        loaded = self._program.loaded
        name = None if loaded.has_btf else "sched_switch"
        self._switch_link.add_tracepoint(loaded.programs["probe_switch"], name)

    def _start_looks(self) -> None:
        self._looked_ns = time.monotonic_ns()
        self._program.set(looks_since_ns=self._looked_ns)
        self._look()
        self._stopping.clear()
        self._thread = threading.Thread(target=self._keep_looking, name="looks", daemon=True)
        self._thread.start()

    def _stop_thread(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            self._stopping.set()
            thread.join()

    def _keep_looking(self) -> None:
        spent_s = time.thread_time()
        while True:
            pause_s = self._pace.pause_s(self._effort.factor)
            # The pause is random, so that the looks cannot keep step with a periodic load.
            if self._stopping.wait(pause_s * random.uniform(0.5, 1.5)):
                return
            try:
                self._look()
            except OSError as error:
                self._failure = error
                return
            before_s, spent_s = spent_s, time.thread_time()
            self._pace.count_look(spent_s - before_s)

    def _look(self) -> None:
        with self._lock:
            if self._iterator is None:
                program = self._program.loaded.programs["probe_look"]
                self._iterator = self._look_link.add_iterator(program)
            before_ns, self._looked_ns = self._looked_ns, time.monotonic_ns()
            look_ns = self._looked_ns - before_ns
            self._covered_ns += look_ns
            self._squares += look_ns**2
            self._program.set(look_ns=look_ns)
            run_iterator(self._iterator)
