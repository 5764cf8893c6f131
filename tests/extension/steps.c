/* Single steps, from which one SELECT list composes a transaction with any nesting of locks. */
#include "lwt.h"

#include <time.h>

static int64 cpu_time_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * INT64CONST(1000000000) + now.tv_nsec;
}

PG_FUNCTION_INFO_V1(lwt_take);
Datum lwt_take(PG_FUNCTION_ARGS)
{
	LWLockAcquire(choose_lock(fcinfo).lock, PG_GETARG_BOOL(2) ? LW_SHARED : LW_EXCLUSIVE);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lwt_give);
Datum lwt_give(PG_FUNCTION_ARGS)
{
	LWLockRelease(choose_lock(fcinfo).lock);
	PG_RETURN_VOID();
}

/* Unlike pass_time(), this gets no nearer to its end while the process waits for a CPU. */
PG_FUNCTION_INFO_V1(lwt_work);
Datum lwt_work(PG_FUNCTION_ARGS)
{
	int64 until = cpu_time_ns() + (int64)(PG_GETARG_FLOAT8(0) * 1e3), left;

	while ((left = until - cpu_time_ns()) > 0 && !told_to_stop())
		pass_time(now_ns() + left, false);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lwt_sleep);
Datum lwt_sleep(PG_FUNCTION_ARGS)
{
	pass_time(now_ns() + (int64)(PG_GETARG_FLOAT8(0) * 1e3), true);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(lwt_tranches);
Datum lwt_tranches(PG_FUNCTION_ARGS)
{
	static LWLock own;

	LWLockInitialize(&own, MainLWLockArray[1].lock.tranche);
	for (int number = 0; number < PG_GETARG_INT32(1); number++) {
		own.tranche = PG_GETARG_INT32(0) + number;
		LWLockAcquire(&own, LW_SHARED);
		LWLockRelease(&own);
	}
	PG_RETURN_VOID();
}
