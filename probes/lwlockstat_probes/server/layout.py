"""Where a backend keeps what the probes read."""

from dataclasses import dataclass

from lwlockstat_probes.binary.statics import ProcFields

# sizeof(LWLockPadded) and sizeof(BufferDescPadded).
LOCK_STRIDE = 128
BUFFER_STRIDE = 64


@dataclass(frozen=True)
class Layout:
    """Run-time addresses of variables, and offsets within structs; None where not found.

    Every process is forked from the postmaster, so one set of addresses serves them all.
    """

    num_held_lwlocks: int | None = None
    held_lwlocks: int | None = None
    # The wait event is the uint32 at *wait_event_pointer + wait_event_offset.
    wait_event_pointer: int | None = None
    wait_event_offset: int = 0
    backend_type: int | None = None
    database_id: int | None = None
    # MyBEEntry, and the fields of the PgBackendStatus that it points at.
    status_pointer: int | None = None
    status_query_id_offset: int | None = None
    status_user_id_offset: int | None = None
    status_appname_offset: int | None = None
    # pgBufferUsage, which starts with the 64-bit counts of shared blocks hit and read.
    buffer_usage: int | None = None
    # The array of buffer descriptors itself, 64 bytes each, with the tag first.
    buffer_descriptors: int | None = None
    buffer_count: int = 0
    # The first of the 16 LockManager partition locks, 128 bytes apart.
    lock_manager_locks: int | None = None
    # The most processes that this cluster can have at once.
    max_processes: int | None = None
    # MyProc, and ProcGlobal->allProcs, whose first max_processes entries belong to processes.
    proc_pointer: int | None = None
    procs: int | None = None
    proc_fields: ProcFields | None = None
    # MainLWLockArray itself, which starts with the individual locks, in the order of their IDs.
    main_locks: int | None = None
    individual_locks: int | None = None
    # The first lock and the number of locks of each partitioned tranche.
    partitions: tuple[tuple[int, int], ...] = ()
