from lwlockstat_probes.sampling.blockers import HeavyLock, root_blockers


def table(pid, oid, mode, granted=True):
    return HeavyLock(pid, f"table {oid}", granted, f"{mode}Lock", "relation", 5, oid)


def found(*locks):
    blockers = root_blockers(list(locks), lambda ref: f"t{ref.oid}")
    return [(each.pid, each.waiters, each.target) for each in blockers]


def test_readers_queued_behind_a_waiting_alter_belong_to_the_first_reader():
    assert found(
        table(1, 7, "AccessShare"),
        table(2, 7, "AccessExclusive", granted=False),
        table(3, 7, "AccessShare", granted=False),
    ) == [(1, 2, "t7")]


def test_a_holder_that_conflicts_with_nobody_is_not_blamed():
    assert found(
        table(1, 7, "AccessShare"), table(2, 7, "RowExclusive"), table(3, 7, "Share", granted=False)
    ) == [(2, 1, "t7")]


def test_a_chain_ends_at_the_holder_that_waits_for_nothing():
    assert found(
        table(1, 7, "Exclusive"),
        table(2, 7, "Exclusive", granted=False),
        table(2, 8, "Exclusive"),
        table(3, 8, "Exclusive", granted=False),
        table(4, 8, "Exclusive", granted=False),
    ) == [(1, 3, "t7")]


def test_a_deadlock_has_no_root():
    assert not found(
        table(1, 7, "Share"),
        table(2, 7, "Share"),
        table(1, 7, "Exclusive", granted=False),
        table(2, 7, "Exclusive", granted=False),
    )
