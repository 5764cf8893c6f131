/*
 * waits-patched.d: waits by lock and mode, with queue lengths and retries.
 *
 * Usage:    ./run waits-patched.d PID SECONDS [REPORT_MS]
 * Overhead: small. Three traps for each wait, and none for a free lock.
 * Needs:    a server with lwlockstat's probe patch.
 */

/*
 * Totals are keyed by lock, tranche ID, mode and phase. No probe
 * here follows the phase.
 */
string modes[int];
self string name;
self uint64_t id, wait_at;
self int mode;
this string mode;
this int phase;
self int queue, number;

dtrace:::BEGIN
{
	modes[0] = "exclusive";
	modes[1] = "shared";
	modes[2] = "until_free";
}

/* In a clause of its own, because the read fails if the page is untouched. */
postgresql*:::lwlock-wait-start
{
	self->name = "";
	self->name = copyinstr(arg0);
}

postgresql*:::lwlock-sleep-start
{
	self->id = arg1;
	self->mode = arg2;
	self->queue = arg3;
	self->number = arg4 + 1;
	self->wait_at = timestamp - started;
	this->mode = modes[self->mode];
	this->phase = background[pid] ? '-' : '?';
	@waiting_since_ns[pid, self->name, self->id, this->mode, this->phase] =
	    sum(self->wait_at);
}

postgresql*:::lwlock-wait-done
/!self->wait_at/
{
	@health["cut_by_start"] = count();
}

postgresql*:::lwlock-wait-done
/self->wait_at/
{
	this->mode = modes[self->mode];
	this->phase = background[pid] ? '-' : '?';
	@wait_count[self->name, self->id, this->mode, this->phase] = count();
	@wait_ns[self->name, self->id, this->mode, this->phase] =
	    sum(timestamp - started - self->wait_at);
	@waiting_since_ns[pid, self->name, self->id, this->mode, this->phase] =
	    sum(-self->wait_at);
	@sleep_number[self->name, self->id, this->mode, this->phase,
	    self->number] = count();
	@queue_length[self->name, self->id, this->mode, this->phase,
	    self->queue] = count();
	self->wait_at = 0;
}

profile:::tick-10ms,
dtrace:::END
/report/
{
	printa("@wait_count[%s, %d, %s, %c]: %@d\n", @wait_count);
	printa("@wait_ns[%s, %d, %s, %c]: %@d\n", @wait_ns);
	printa("@waiting_since_ns[%d, %s, %d, %s, %c]: %@d\n", @waiting_since_ns);
	printa("@sleep_number[%s, %d, %s, %c, %d]: %@d\n", @sleep_number);
	printa("@queue_length[%s, %d, %s, %c, %d]: %@d\n", @queue_length);
}
