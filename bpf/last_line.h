/* Kills a borrower in the kernel, when the daemon is too slow or is not there. */
#pragma once

#define SIGKILL 9

static __always_inline void die(struct watch *task)
{
	bpf_send_signal(task->leader && task->leader == own_pid() ? task->leader_signal : SIGKILL);
}

/* Only `current` can be signalled, and a charge may come from a stranger (a loopback sender). */
static __always_inline void die_if_doomed(void)
{
	struct watch *own = watch_at(slot_of_process(bpf_get_current_task()));

	if (own && own->doom)
		die(own);
}

static __always_inline void condemn(struct watch *task, __u32 slot)
{
	if (__sync_val_compare_and_swap(&task->doom, DOOM_NONE, DOOM_LAST_LINE) == DOOM_NONE)
		notify(EVENT_LAST_LINE, slot, 0);
}

/* Demand as it is measured here includes reclaimable slab. This never says too much. */
__noinline __s64 surely_held(__u32 slot, __u32 pool)
{
	struct watch *task = watch_at(slot);

	if (!task || task->kind != WATCH_TASK || task->pool != pool || task->doom ||
	    task->cgroup_id != id_of(task->memcg))
		return 0;
	return subtree_pages(task->memcg, ANON);
}

/* Once a pool is quite full, a lender's smallest charge starts the OOM killer. So a borrower
 * must go a little before that, if reclaim could not make room. */
__noinline int past_last_line(__u32 slot)
{
	struct watch *task = watch_at(slot), *pool = task ? watch_at(task->pool) : NULL;
	__s64 held = 0;

	if (!pool || task->demand <= task->reserved || pool->demand <= pool->demand_line ||
	    usage_of(pool->memcg) <= pool->usage_line ||
	    surely_held(slot, task->pool) <= task->reserved)
		return 0;
	for (__u32 each = 0; each < MAX_WATCHES && each < shared.slots; each++)
		held += surely_held(each, task->pool);
	return held > pool->reserved;
}
