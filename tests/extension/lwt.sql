-- Every function starts with the same four arguments, which choose a lock and a mode:
--
--   tranche   test_alpha, test_beta       requested at start-up, 256 locks each
--             test_dynamic                256 locks; before 19, only backends that use it know its name
--             ProcArray, WALWrite, XidGen, LockManager, BufferMapping
--             BufferContent               block `instance` of `relation`
--   instance  the lock's number in the tranche
--   mode      exclusive or shared; from PostgreSQL 19, BufferContent also has share_exclusive
--
-- A `flag` is a byte of the file lwt_flags in the data directory: 0 idle, 1 held, 2 go on.
-- Tests read and write the file, so they can steer a server that no longer answers SQL.
-- Flag 0 means none. A sleeping holder shows the wait event PgSleep.

-- Times are by CLOCK_MONOTONIC, read just before and after each call.
CREATE TYPE lwt_totals AS (
    calls bigint,       -- of the acquiring function
    acquired bigint,    -- calls that got the lock
    slept bigint,       -- calls that are known to have waited
    acquire_ns bigint,
    hold_ns bigint,
    release_ns bigint,
    elapsed_ns bigint
);

-- Calls `method` `count` times, holding for hold_us and pausing for gap_us, by spinning unless
-- `sleep`. Ends early after max_ms, if given, or when the flag says to go on.
-- Methods: acquire, conditional, or_wait, wait_for_var, and clear_var, which acquires plainly
-- and releases with LWLockReleaseClearVar.
CREATE FUNCTION lwt_acquire(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    method text = 'acquire', count bigint = 1, hold_us float8 = 0, gap_us float8 = 0,
    sleep bool = false, max_ms float8 = 0, flag int = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

-- Takes `locks` neighbouring locks and sets the flag to held. Keeps them until the flag says to go
-- on, the query is cancelled, or max_ms have passed. Meanwhile it pins the `pins` pages that follow
-- a BufferContent lock's.
CREATE FUNCTION lwt_hold(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    locks int = 1, sleep bool = true, max_ms float8 = 120000, flag int = 0, pins int = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

-- A pair that forces exactly `count` waits: in each round lwt_obstruct takes the lock, lets
-- lwt_wait fall asleep on it, and keeps it for another hold_us.
CREATE FUNCTION lwt_obstruct(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    count bigint = 1, hold_us float8 = 0, sleep bool = true, flag int = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

CREATE FUNCTION lwt_wait(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    method text = 'acquire', count bigint = 1, flag int = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

-- `count` times, takes `depth` (up to 190) neighbouring locks, spins for hold_us, and releases
-- them in release_order: stack, queue or scattered.
CREATE FUNCTION lwt_nest(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    depth int = 2, release_order text = 'stack', count bigint = 1, hold_us float8 = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

-- Takes `depth` locks, spins for hold_us and raises an error, which leaves them to
-- LWLockReleaseAll.
CREATE FUNCTION lwt_error(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    depth int = 1, hold_us float8 = 0
) RETURNS void AS 'lwt' LANGUAGE C STRICT;

-- Takes one lock, sets the flag to held, waits to be told to go on, and takes next_instance
-- exclusively as well. Makes chains and deadlocks; a deadlock lasts until an immediate shutdown.
CREATE FUNCTION lwt_chain(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    next_instance int = 1, flag int = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

CREATE FUNCTION lwt_address(tranche text = 'test_alpha', instance int = 0, relation regclass = 0)
RETURNS bigint AS 'lwt' LANGUAGE C STRICT;

CREATE FUNCTION lwt_tranche_id(tranche text = 'test_alpha', instance int = 0, relation regclass = 0)
RETURNS int AS 'lwt' LANGUAGE C STRICT;

-- The processes whose wait event is this tranche.
CREATE FUNCTION lwt_waiters(tranche text = 'test_alpha', instance int = 0, relation regclass = 0)
RETURNS int AS 'lwt' LANGUAGE C STRICT;

-- Steps for one SELECT list, which must give back each LWLock that it takes. lwt_work uses that
-- much CPU time.
CREATE FUNCTION lwt_take(tranche text, instance int, shared bool = false) RETURNS void
AS 'lwt' LANGUAGE C STRICT;
CREATE FUNCTION lwt_give(tranche text, instance int) RETURNS void AS 'lwt' LANGUAGE C STRICT;
CREATE FUNCTION lwt_work(us float8) RETURNS void AS 'lwt' LANGUAGE C STRICT;
CREATE FUNCTION lwt_sleep(us float8) RETURNS void AS 'lwt' LANGUAGE C STRICT;

-- Takes a lock of the backend's own once, shared, under each of `count` unregistered tranche IDs.
CREATE FUNCTION lwt_tranches(first int, count int) RETURNS void AS 'lwt' LANGUAGE C STRICT;

-- For max_ms, takes `depth` neighbouring LWLocks, releases them and spins for gap_us. Only whole
-- batches are timed, so the clock adds little to each call. With `same`, a shared lock is taken
-- `depth` times instead.
CREATE FUNCTION lwt_batches(
    tranche text = 'test_alpha', instance int = 0, relation regclass = 0, mode text = 'exclusive',
    depth int = 150, gap_us float8 = 0, max_ms float8 = 1000, same bool = false
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;

-- For max_ms, and at least once, holds the extension's spinlock for hold_us at a time. With a
-- relation, it holds the header of the buffer that has its first page instead.
CREATE FUNCTION lwt_spin(
    relation regclass = 0, hold_us float8 = 0, sleep bool = false, max_ms float8 = 0
) RETURNS lwt_totals AS 'lwt' LANGUAGE C STRICT;
