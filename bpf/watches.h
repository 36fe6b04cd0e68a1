/* Finds the watch that a cgroup belongs to, keeps it current, and wakes the daemon. */
#pragma once

#define MAX_DEPTH 24
#define MAX_UNMEASURED 512

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_WATCHES);
	__type(key, __u64); /* memcg address */
	__type(value, __u32);
} slots SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 4096);
} events SEC(".maps");

static __always_inline struct watch *watch_at(__u64 slot)
{
	barrier_var(slot); /* the verifier must see the bound on the very register that is used */
	if (slot >= MAX_WATCHES)
		return NULL;
	barrier_var(slot);
	return &shared.watches[slot];
}

static __always_inline __u64 id_of(__u64 memcg)
{
	return BPF_CORE_READ((struct mem_cgroup *)memcg, css.cgroup, kn, id);
}

/* The slot of the nearest watched cgroup at or above this one, or MAX_WATCHES. */
__noinline __u32 slot_of(__u64 memcg)
{
	for (int depth = 0; depth < MAX_DEPTH && memcg; depth++) {
		__u64 key = memcg;
		__u32 *slot = bpf_map_lookup_elem(&slots, &key);
		struct watch *watch = slot ? watch_at(*slot) : NULL;

		/* The address of a cgroup removed by hand may have been given to another. */
		if (watch && watch->cgroup_id == id_of(memcg))
			return *slot;
		memcg = word_at(memcg + OFFSET(cgroup_subsys_state, parent), 0);
	}
	return MAX_WATCHES;
}

static __always_inline __u32 slot_of_process(__u64 task)
{
	__u64 set = (__u64)BPF_CORE_READ((struct task_struct *)task, cgroups);

	return slot_of(word_at(set + OFFSET(css_set, subsys), ENUM(cgroup_subsys_id, memory_cgrp_id)));
}

/* As the daemon knows the current process; 0 if it cannot see it. */
static __always_inline __u32 own_pid(void)
{
	struct bpf_pidns_info seen = {};

	if (!shared.pid_ns_ino)
		return bpf_get_current_pid_tgid() >> 32;
	bpf_get_ns_current_pid_tgid(shared.pid_ns_dev, shared.pid_ns_ino, &seen, sizeof(seen));
	return seen.tgid;
}

static __always_inline void notify(__u32 kind, __u32 slot, __u32 parent)
{
	struct event event = { .kind = kind, .slot = slot, .parent = parent };

	if (bpf_ringbuf_output(&events, &event, sizeof(event), 0))
		__sync_fetch_and_add(&shared.dropped, 1);
}

static __always_inline void fire(struct watch *watch, __u32 slot)
{
	if (!watch->armed || !__sync_lock_test_and_set(&watch->armed, 0))
		return;
	watch->wakes++;
	notify(EVENT_LINE, slot, 0);
}

__noinline int add_demand(__u32 slot, __s64 pages)
{
	struct watch *watch = watch_at(slot);

	if (watch && __sync_add_and_fetch(&watch->demand, pages) > watch->demand_line && pages > 0)
		fire(watch, slot);
	return 0;
}

/* Measures a task that is about to be charged `incoming` more pages. */
__noinline int measure(__u32 slot, __s64 incoming)
{
	struct watch *task = watch_at(slot);
	__s64 usage, demand, change;

	if (!task)
		return 0;
	usage = usage_of(task->memcg) + incoming;
	demand = usage + swap_of(task->memcg) - subtree_pages(task->memcg, CACHE);
	task->usage = usage;
	task->unmeasured = 0;
	if (demand > task->peak)
		task->peak = demand;
	change = demand - __sync_lock_test_and_set(&task->demand, demand);
	add_demand(task->pool, change);
	add_demand(HOST_SLOT, change);
	if (incoming && (demand > task->demand_line || usage > task->usage_line))
		fire(task, slot);
	return 0;
}

/* Far from every line, a charge is simply taken for demand: measuring each costs 3%. */
static __always_inline int presume(struct watch *task, __s64 pages)
{
	struct watch *pool = watch_at(task->pool), *host = &shared.watches[HOST_SLOT];

	if (!pool || task->unmeasured + pages >= MAX_UNMEASURED ||
	    task->demand + pages > task->demand_line || task->usage + pages > task->usage_line ||
	    pool->demand + pages > pool->demand_line || host->demand + pages > host->demand_line)
		return 0;
	task->unmeasured += pages;
	task->usage += pages;
	__sync_fetch_and_add(&task->demand, pages);
	__sync_fetch_and_add(&pool->demand, pages);
	__sync_fetch_and_add(&host->demand, pages);
	return 1;
}
