/* The running total of the time that a lock's waiters have waited. */
#pragma once

/*
 * `accrual` changes by one atomic add, so that CPUs need no lock for it. Its low 16 bits count the
 * waiters. The others hold the sum of their end times less the sum of their start times, in units
 * of 64 ns. That wraps around, which is harmless while one charge is under 2,500 waiter-hours.
 */
enum { WAITER_BITS = 16, WAITER_MASK = 0xffff, ACCRUAL_UNIT_BITS = 6 };

static __always_inline uint64_t accrual_time(uint64_t ns)
{
	return ns >> ACCRUAL_UNIT_BITS << WAITER_BITS;
}

static __always_inline void stop_accruing(struct awaited *awaited, uint64_t at_ns)
{
	/* The count is 0 only if the lock's entry was evicted during the wait. */
	if (awaited->accrual & WAITER_MASK)
		add(awaited->accrual, accrual_time(at_ns) - 1);
}

/* Gives the waiter-nanoseconds since the last charge. If two CPUs race, the next charge is less. */
static __always_inline uint64_t take_accrued(struct awaited *awaited, uint64_t now_ns)
{
	uint64_t accrual = *(volatile uint64_t *)&awaited->accrual, waiters = accrual & WAITER_MASK;
	int64_t due = accrual - waiters + waiters * accrual_time(now_ns) - awaited->charged;

	if (due <= 0)
		return 0;
	add(awaited->charged, due);
	return (uint64_t)due >> (WAITER_BITS - ACCRUAL_UNIT_BITS);
}
