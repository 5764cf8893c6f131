/*
 * commands-patched.d: commands.d for the patched server.
 *
 * Usage:    ./run commands-patched.d PID SECONDS [REPORT_MS]
 * Overhead: noticeable on short queries. About seven traps for each message.
 * Needs:    a server with lwlockstat's probe patch.
 */

/* Where a backend is in its main loop. */
inline int TOP = 1;
inline int READY = 2;
inline int READING = 3;
inline int HANDLING = 4;
inline int SKIPPING = 5;

self int step, type;
self uint64_t step_at, sleep_at;

/* The top of the main loop, also after an error. */
postgresql*:::command-done
/self->step == HANDLING/
{
	@handle_count[self->type] = count();
	@handle_ns[self->type] = sum(timestamp - self->step_at);
}

postgresql*:::command-done
/self->step == SKIPPING/
{
	@skipped_count[self->type] = count();
	@skipped_ns[self->type] = sum(timestamp - self->step_at);
}

postgresql*:::command-done
/!self->step && !background[pid]/
{
	@health["cut_by_start"] = count();
}

postgresql*:::command-done
/!background[pid]/
{
	self->step = TOP;
	self->step_at = timestamp;
}

pid*::pgstat_report_stat:entry
/self->step == TOP/
{
	self->step = TOP;
	self->step_at = timestamp;
}

pid*::pgstat_report_stat:return
/self->step == TOP/
{
	@pgstat_count = count();
	@pgstat_ns = sum(timestamp - self->step_at);
}

postgresql*:::ready-for-query-start
/self->step == TOP/
{
	self->step = READY;
	self->step_at = timestamp;
}

postgresql*:::ready-for-query-done
/self->step == READY/
{
	@ready_count = count();
	@ready_ns = sum(timestamp - self->step_at);
}

postgresql*:::command-read-start
/self->step/
{
	self->step = READING;
	self->step_at = timestamp;
}

postgresql*:::command-start
{
	self->type = arg0 & 255;
}

postgresql*:::command-start
/self->step == READING/
{
	@read_count[self->type] = count();
	@read_ns[self->type] = sum(timestamp - self->step_at);
}

postgresql*:::command-start
/!self->step && !background[pid]/
{
	@health["cut_by_start"] = count();
}

postgresql*:::command-start
/!background[pid]/
{
	self->step = HANDLING;
	self->step_at = timestamp;
}

postgresql*:::ignore-till-sync
/self->step == HANDLING/
{
	self->step = SKIPPING;
	self->step_at = timestamp;
}

postgresql*:::lwlock-wait-start
/!background[pid]/
{
	self->sleep_at = timestamp;
}

postgresql*:::lwlock-wait-done
/self->sleep_at/
{
	@client_wait_count = count();
	@client_wait_ns = sum(timestamp - self->sleep_at);
	self->sleep_at = 0;
}

profile:::tick-10ms,
dtrace:::END
/report/
{
	printa("@read_count[%c]: %@d\n", @read_count);
	printa("@read_ns[%c]: %@d\n", @read_ns);
	printa("@handle_count[%c]: %@d\n", @handle_count);
	printa("@handle_ns[%c]: %@d\n", @handle_ns);
	printa("@skipped_count[%c]: %@d\n", @skipped_count);
	printa("@skipped_ns[%c]: %@d\n", @skipped_ns);
	printa("@ready_count: %@d\n", @ready_count);
	printa("@ready_ns: %@d\n", @ready_ns);
	printa("@pgstat_count: %@d\n", @pgstat_count);
	printa("@pgstat_ns: %@d\n", @pgstat_ns);
	printa("@client_wait_count: %@d\n", @client_wait_count);
	printa("@client_wait_ns: %@d\n", @client_wait_ns);
}
