/* How long each lock instance was held, by what its holder was doing meanwhile. */
#pragma once

/* A server has millions of buffers, so only those that have been awaited get rows of their own. */
static __always_inline bool is_content_lock(const struct held_lock *lock)
{
	return lock->address - settings.buffer_descriptors <
	       settings.buffer_count * BUFFER_DESCRIPTOR_SIZE;
}

static __always_inline struct hold_sum *find_hold(struct hit *hit, const struct held_lock *lock,
                                                  enum holder_state state, uint32_t holder_event,
                                                  uint64_t holder_awaits)
{
	struct hold_sum *sum;
	struct hold_key key;

	__builtin_memset(&key, 0, sizeof(key));
	key.head.bank = hit->control->cause_bank;
	key.head.kind = state;
	key.head.wait_event = lock->wait_event;
	key.lock = lock->address;
	key.mode = lock->mode;
	if (state == HOLDER_BLOCKED) {
		key.holder_event = holder_event;
		key.holder_awaits = holder_awaits;
	}
	sum = find_or_create(holds, &key);
	if (!sum)
		count_one(hit, HOLD_MAP_FULL);
	return sum;
}

static __always_inline void add_hold(struct hit *hit, const struct held_lock *lock,
                                     enum holder_state state, uint64_t hold_ns, uint64_t waiter_ns)
{
	struct hold_sum *sum =
	    find_hold(hit, lock, state, hit->process->off_wait_event, hit->process->off_awaits);

	if (!sum)
		return;
	add(sum->hold_ns, hold_ns);
	add(sum->waiter_ns, waiter_ns);
}

/* A tick or a look, which stands for `ns`, has found the lock held. */
static __always_inline void sample_hold(struct hit *hit, const struct held_lock *lock,
                                        enum holder_state state, uint64_t ns)
{
	struct awaited *awaited = map_lookup(awaited_locks, &lock->address);
	uint64_t waiters = awaited ? awaited->accrual & WAITER_MASK : 0;
	struct hold_sum *sum;

	if (!awaited && is_content_lock(lock))
		return;
	sum = find_hold(hit, lock, state, hit->process->off_wait_event, hit->process->off_awaits);
	if (!sum)
		return;
	add(sum->hold_ns, ns);
	if (hit->control->looks_since_ns)
		add(sum->sampled_waiter_ns, waiters * ns);
}

static __always_inline bool has_hold_rows(const struct held_lock *lock)
{
	return !is_content_lock(lock) || map_lookup(awaited_locks, &lock->address);
}

/* Records the time off a CPU that has just been measured, for each lock held throughout it. */
static __always_inline void record_instance_holds(struct hit *hit, struct off_cpu off,
                                                  uint64_t back_ns)
{
	struct process *process = hit->process;
	/* The collector has reported the part before the last drain itself. */
	uint64_t fresh = back_ns - clamp_time(hit->control->drained_ns, 0, back_ns);
	uint64_t queued = clamp_time(off.runqueue_ns, 0, fresh);
	uint64_t blocked = clamp_time(off.blocked_ns, 0, fresh - queued);

	for (int i = 0; i < TRACKED_LOCKS && i < *(volatile uint8_t *)&process->off_held_count;
	     i++) {
		struct held_lock *lock = &process->off_locks[i];

		if (!has_hold_rows(lock))
			continue;
		if (hide_from_compiler(blocked))
			add_hold(hit, lock, HOLDER_BLOCKED, blocked, 0);
		add_hold(hit, lock, HOLDER_QUEUED, queued, 0);
	}
}
