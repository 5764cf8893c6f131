/* The clock, and the flags through which tests and backends take turns. */
#include "lwt.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FLAG_FILE "lwt_flags"
#define FLAG_COUNT 65536
#define POLL_NS 500000
#define LONGEST_SLEEP_NS 100000000

Flag find_flag(int number)
{
	static char *flags;
	static char nobody_watches;

	if (number < 0 || number >= FLAG_COUNT)
		elog(ERROR, "there is no flag %d", number);
	if (number == 0)
		return &nobody_watches;
	if (!flags) {
		int file = open(FLAG_FILE, O_RDWR | O_CREAT, 0600);
		void *mapped;

		if (file < 0 || ftruncate(file, FLAG_COUNT) < 0)
			elog(ERROR, "could not create " FLAG_FILE ": %m");
		mapped = mmap(NULL, FLAG_COUNT, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
		close(file);
		if (mapped == MAP_FAILED)
			elog(ERROR, "could not map " FLAG_FILE);
		flags = mapped;
	}
	return &flags[number];
}

int64 now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64CONST(1000000000) + now.tv_nsec;
}

/* Holding an LWLock holds off interrupts, so loops have to look for themselves. */
bool told_to_stop(void)
{
	return QueryCancelPending || ProcDiePending;
}

static void nap(int64 length_ns)
{
	pg_usleep(Min(length_ns, LONGEST_SLEEP_NS) / 1000 + 1);
}

void pass_time(int64 until_ns, bool sleep)
{
	int64 left;

	if (sleep)
		pgstat_report_wait_start(WAIT_EVENT_PG_SLEEP);
	while ((left = until_ns - now_ns()) > 0 && !told_to_stop())
		if (sleep)
			nap(left);
	if (sleep)
		pgstat_report_wait_end();
}

/* Returns whether the flag reached that state in time. */
bool await_flag(Flag flag, char state, int64 until_ns, bool sleep)
{
	if (sleep)
		pgstat_report_wait_start(WAIT_EVENT_PG_SLEEP);
	while (*flag != state && now_ns() < until_ns && !told_to_stop())
		if (sleep)
			nap(POLL_NS);
	if (sleep)
		pgstat_report_wait_end();
	return *flag == state;
}
