/*
 * locks-patched.d: locks.d for the patched server, with queue lengths.
 *
 * Usage:    ./run locks-patched.d PID SECONDS [REPORT_MS]
 * Overhead: heavy. Five traps for each lock taken. Times include their cost.
 * Needs:    a server with lwlockstat's probe patch.
 */

/* Totals are keyed by lock, tranche ID, mode and phase. */
string name[int], modes[int];
this string name, mode;
this int tranche, phase;
self string awaited;
self int tried[int];
self int phase, call_tranche, call_mode, call_phase, sleeps;
self uint64_t call_at, wait_at, slept_ns;
self int release_tranche, release_mode, release_phase;
self uint64_t release_at;
int named[int];
self int queue;
this int ended, times;
this uint64_t key;

/* The top byte of a key tells repeated holds of one shared lock apart. */
self int times[uint64_t], held_as[uint64_t];
self uint64_t held_at[uint64_t];

dtrace:::BEGIN
{
	modes[0] = "exclusive";
	modes[1] = "shared";
	modes[2] = "until_free";
}

postgresql*:::command-done
{
	self->phase = '-';
}

postgresql*:::command-start
{
	self->phase = arg0 & 255;
}

postgresql*:::lwlock-acquire-enter
{
	self->call_tranche = arg1;
	self->call_mode = arg2;
	self->call_phase = self->phase ? self->phase : background[pid] ? '-' : '?';
	self->call_at = timestamp;
}

/* Only these probes know a name. Each process tries once: the read may fail. */
postgresql*:::lwlock-wait-start,
postgresql*:::lwlock-acquire,
postgresql*:::lwlock-condacquire,
postgresql*:::lwlock-condacquire-fail,
postgresql*:::lwlock-acquire-or-wait,
postgresql*:::lwlock-acquire-or-wait-fail
/self->call_at && !named[self->call_tranche] && !self->tried[self->call_tranche]/
{
	self->tried[self->call_tranche] = 1;
	name[self->call_tranche] = copyinstr(arg0);
	named[self->call_tranche] = 1;
}

postgresql*:::lwlock-sleep-start
{
	self->queue = arg3;
}

postgresql*:::lwlock-wait-start
/self->call_at/
{
	this->tranche = self->call_tranche;
	this->name = name[this->tranche];
	this->mode = modes[self->call_mode];
	this->phase = self->call_phase;
	self->awaited = this->name;
	self->wait_at = timestamp - started;
	@waiting_since_ns[pid, this->name, this->tranche, this->mode, this->phase] =
	    sum(self->wait_at);
}

postgresql*:::lwlock-wait-done
/self->wait_at/
{
	self->slept_ns += timestamp - started - self->wait_at;
	self->sleeps += 1;
	this->tranche = self->call_tranche;
	this->name = self->awaited;
	this->mode = modes[self->call_mode];
	this->phase = self->call_phase;
	@waiting_since_ns[pid, this->name, this->tranche, this->mode, this->phase] =
	    sum(-self->wait_at);
	@sleep_number[this->name, this->tranche, this->mode, this->phase,
	    self->sleeps] = count();
	@queue_length[this->name, this->tranche, this->mode, this->phase,
	    self->queue] = count();
	self->wait_at = 0;
}

postgresql*:::lwlock-acquire-return
{
	this->ended = self->call_at != 0;
}

postgresql*:::lwlock-acquire-return
/!this->ended/
{
	@health["cut_by_start"] = count();
}

postgresql*:::lwlock-acquire-return
/this->ended/
{
	this->tranche = self->call_tranche;
	this->name = name[this->tranche];
	this->mode = modes[self->call_mode];
	this->phase = self->call_phase;
	@acquire_count[this->name, this->tranche, this->mode, this->phase] = count();
	@acquire_ns[this->name, this->tranche, this->mode, this->phase] =
	    sum(timestamp - self->call_at);
	self->call_at = 0;
}

/* Waits are booked with their call, so that they never exceed its time. */
postgresql*:::lwlock-acquire-return
/this->ended && self->sleeps/
{
	@wait_count[this->name, this->tranche, this->mode, this->phase] =
	    sum(self->sleeps);
	@wait_ns[this->name, this->tranche, this->mode, this->phase] =
	    sum(self->slept_ns);
	self->sleeps = 0;
	self->slept_ns = 0;
}

postgresql*:::lwlock-acquire-return
/this->ended && !arg3 && arg2 != 2/
{
	@failed_count[this->name, this->tranche, this->mode, this->phase] = count();
}

postgresql*:::lwlock-acquire-return
/this->ended && arg3/
{
	this->times = self->times[arg0] + 1;
	self->times[arg0] = this->times;
	this->key = arg0 + ((uint64_t)this->times << 56);
	self->held_as[this->key] = self->call_tranche << 16 | self->call_mode << 8 |
	    self->call_phase;
	self->held_at[this->key] = timestamp;
}

postgresql*:::lwlock-release-enter
/!self->times[arg0]/
{
	@health["cut_by_start"] = count();
}

postgresql*:::lwlock-release-enter
/self->times[arg0]/
{
	this->times = self->times[arg0];
	this->key = arg0 + ((uint64_t)this->times << 56);
	self->release_tranche = self->held_as[this->key] >> 16;
	self->release_mode = self->held_as[this->key] >> 8 & 255;
	self->release_phase = self->held_as[this->key] & 255;
	this->tranche = self->release_tranche;
	this->name = name[this->tranche];
	this->mode = modes[self->release_mode];
	this->phase = self->release_phase;
	@hold_count[this->name, this->tranche, this->mode, this->phase] = count();
	@hold_ns[this->name, this->tranche, this->mode, this->phase] =
	    sum(timestamp - self->held_at[this->key]);
	self->held_as[this->key] = 0;
	self->held_at[this->key] = 0;
	self->times[arg0] = this->times - 1;
	self->release_at = timestamp;
}

postgresql*:::lwlock-release-return
/self->release_at/
{
	this->tranche = self->release_tranche;
	this->name = name[this->tranche];
	this->mode = modes[self->release_mode];
	this->phase = self->release_phase;
	@release_count[this->name, this->tranche, this->mode, this->phase] = count();
	@release_ns[this->name, this->tranche, this->mode, this->phase] =
	    sum(timestamp - self->release_at);
	self->release_at = 0;
}

profile:::tick-10ms,
dtrace:::END
/report/
{
	printa("@acquire_count[%s, %d, %s, %c]: %@d\n", @acquire_count);
	printa("@acquire_ns[%s, %d, %s, %c]: %@d\n", @acquire_ns);
	printa("@failed_count[%s, %d, %s, %c]: %@d\n", @failed_count);
	printa("@wait_count[%s, %d, %s, %c]: %@d\n", @wait_count);
	printa("@wait_ns[%s, %d, %s, %c]: %@d\n", @wait_ns);
	printa("@hold_count[%s, %d, %s, %c]: %@d\n", @hold_count);
	printa("@hold_ns[%s, %d, %s, %c]: %@d\n", @hold_ns);
	printa("@release_count[%s, %d, %s, %c]: %@d\n", @release_count);
	printa("@release_ns[%s, %d, %s, %c]: %@d\n", @release_ns);
	printa("@sleep_number[%s, %d, %s, %c, %d]: %@d\n", @sleep_number);
	printa("@queue_length[%s, %d, %s, %c, %d]: %@d\n", @queue_length);
	printa("@waiting_since_ns[%d, %s, %d, %s, %c]: %@d\n", @waiting_since_ns);
}
