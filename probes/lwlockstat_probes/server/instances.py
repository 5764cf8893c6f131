"""Which of a tranche's locks lies at an address."""

from lwlockstat_probes.server.layout import BUFFER_STRIDE, LOCK_STRIDE, Layout
from lwlockstat_probes.server.memory import ProcessMemory
from lwlockstat_probes.server.names import Names

# Builds with more than the stock eight are common among forks.
_MOST_WAL_INSERT_LOCKS = 256


def instance_name(address: int, layout: Layout, postmaster: ProcessMemory, names: Names) -> str:
    """Buffers count from 1, as in pg_buffercache; partitions and slots count from 0."""
    if layout.buffer_descriptors:
        index = (address - layout.buffer_descriptors) // BUFFER_STRIDE
        if 0 <= index < layout.buffer_count:
            return f"buffer {index + 1}"
    for first, count in layout.partitions:
        if address in range(first, first + count * LOCK_STRIDE, LOCK_STRIDE):
            return f"partition {(address - first) // LOCK_STRIDE}"
    if layout.procs and layout.proc_fields and layout.max_processes:
        index = (address - layout.procs) // layout.proc_fields.size
        if 0 <= index < layout.max_processes:
            return f"process slot {index}"
    tranche = postmaster.number(address, 2)
    if tranche is not None and names.lock(tranche) == "WALInsert":
        for slot in range(_MOST_WAL_INSERT_LOCKS):
            if postmaster.number(address - (slot + 1) * LOCK_STRIDE, 2) != tranche:
                return f"slot {slot}"
    return f"{address:#x}"
