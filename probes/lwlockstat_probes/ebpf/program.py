"""The loaded programs and their maps, whichever loader put them into the kernel."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lwlockstat_probes.ebpf.abi import native, new
from lwlockstat_probes.ebpf.maps import Map
from lwlockstat_probes.ebpf.syscalls import cpu_list, wait_for_running_programs

# Distinct combinations of lock, mode and phase in one interval; busy servers show about 100.
ROWS_PER_SHARD = 1024
DETAIL_KEYS = 4096
BANKS = 2


@dataclass(frozen=True)
class Loaded:
    """What a loader returns: file descriptors by name."""

    programs: Mapping[str, int]
    maps: Mapping[str, int]
    # Programs loaded with BTF are already bound to their tracepoints.
    has_btf: bool
    close: Callable[[], None]


# Takes a pointer to `struct settings` and each map's capacity.
Loader = Callable[[Any, Mapping[str, int]], Loaded]


def map_sizes(settings: Any, processes: int) -> dict[str, int]:
    shards = settings.shard_mask + 1
    # Beyond a few shards, most rare rows touch only some of them.
    rows = ROWS_PER_SHARD * min(shards, 4) + ROWS_PER_SHARD // 4 * max(shards - 4, 0)
    return {
        "sites": 1024,
        "phase_calls": 2048,
        "processes": processes,
        "process_calls": processes if settings.lock_calls or settings.commands else 1,
        "queues": 4 * max(processes, DETAIL_KEYS),
        "wakes": processes,
        "tranche_users": ROWS_PER_SHARD,
        "blocked_ns": ROWS_PER_SHARD,
        "off_cpu_holds": 2 * ROWS_PER_SHARD,
        "lock_rows": BANKS * rows,
        "command_rows": BANKS * shards * 64,
        "waited": BANKS * ROWS_PER_SHARD,
        "blame": BANKS * max(DETAIL_KEYS, 8 * processes),
        "instances": BANKS * DETAIL_KEYS,
        "queries": BANKS * DETAIL_KEYS,
        "stacks": BANKS * DETAIL_KEYS if settings.stacks else 1,
        "long_waits": BANKS * processes,
    }


class Program:
    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        self.closed = False
        self.control = new("control")
        fds, cpus = loaded.maps, len(cpu_list("possible"))
        self._control = Map(fds["control"], "uint32_t", "struct control")
        self._totals = Map(fds["totals"], "uint32_t", "struct totals", cpus)
        self.sites = Map(fds["sites"], "uint64_t", "struct site")
        self.phase_calls = Map(fds["phase_calls"], "uint64_t", "struct phase_call")
        self.processes = Map(fds["processes"], "uint32_t", "struct process")
        self.process_calls = Map(fds["process_calls"], "uint32_t", "struct calls")
        self.queues = Map(fds["queues"], "uint64_t", "int64_t")
        self.wakes = Map(fds["wakes"], "uint64_t", "struct wake")
        self.tranche_users = Map(fds["tranche_users"], "uint32_t", "uint32_t")
        self.blocked_ns = Map(fds["blocked_ns"], "uint32_t", "uint64_t", cpus)
        self.off_cpu_holds = Map(fds["off_cpu_holds"], "struct lock_key", "struct off_cpu")
        self.lock_rows = Map(fds["lock_rows"], "struct lock_key", "struct lock_row")
        self.command_rows = Map(fds["command_rows"], "struct command_key", "struct timing")
        self.waited = Map(fds["waited"], "struct cause_head", "struct weight")
        self.blame = Map(fds["blame"], "struct blame_key", "struct weight")
        self.instances = Map(fds["instances"], "struct instance_key", "struct weight")
        self.queries = Map(fds["queries"], "struct query_key", "struct weight")
        self.stacks = Map(fds["stacks"], "struct stack_key", "struct weight")
        self.long_waits = Map(fds["long_waits"], "struct long_wait_key", "struct long_wait")

    def set(self, **fields: int) -> None:
        """Change fields of `struct control`."""
        for name, value in fields.items():
            setattr(self.control, name, value)
        self._control.store(0, self.control)

    def switch_banks(self) -> tuple[int, int]:
        """Return the banks of rows and of causes that were in use, once nothing writes to them."""
        causes = int(self.control.cause_bank)
        self.control.cause_bank = 1 - causes
        return self.switch_row_bank(), causes

    def switch_row_bank(self) -> int:
        finished = int(self.control.row_bank)
        self.set(row_bank=1 - finished)
        wait_for_running_programs()
        return finished

    def close(self) -> None:
        self.closed = True
        self.loaded.close()

    def totals(self) -> list[int]:
        """Indexed by `enum total`, and summed over CPUs."""
        value: Any = self._totals.lookup(0)
        return [sum(column) for column in zip(*(each.value for each in value[0]), strict=True)]

    def forget_processes(self) -> None:
        """Leave nothing from one cycle that the next could mistake for its own."""
        for each in (
            *(self.processes, self.process_calls, self.queues, self.wakes),
            *(self.blocked_ns, self.off_cpu_holds),
        ):
            each.clear()
        value: Any = self._totals.lookup(0)
        for per_cpu in value[0]:
            per_cpu.value = [0] * native.TOTALS
        self._totals.store(0, value)
