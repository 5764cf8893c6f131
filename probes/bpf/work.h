/*
 * Under a budget: how much of the clients' work fell into bursts. Time cannot say, because a
 * traced backend runs slower. Work is buffer accesses plus changes of pg_stat_activity state.
 */
#pragma once

static __always_inline void count_work(struct hit *hit, uint64_t cpu_ns)
{
	struct process *process = hit->process;
	uint64_t hits_and_reads[2], *totals = hit->totals->value;
	uint32_t changes, work, done;

	if (!process->is_client || read_user(hits_and_reads, settings.buffer_usage) ||
	    read_user(changes, read_status_pointer()))
		return;
	work = hits_and_reads[0] + hits_and_reads[1] + changes;
	done = process->work ? work - process->work : 0;
	process->work = work;
	totals[CLIENT_WORK] += done;
	if (current_calls(hit, false)) {
		totals[BURST_WORK] += done;
		totals[BURST_CPU_NS] += cpu_ns;
	}
}
