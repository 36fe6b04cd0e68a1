/* Measure, compare, notify, and kill as a last resort. Every line is set by the daemon. */
#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "kernel.h"
#include "shared.h"

struct shared shared;

#include "measure.h"
#include "watches.h"
#include "last_line.h"

/* The kernel lets only GPL-compatible programs read its memory. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* Wake lines, and the last line. Runs once per batch of 64 pages, or per huge page. */
SEC("fentry/page_counter_try_charge")
int BPF_PROG(on_charge, struct page_counter *counter, unsigned long pages)
{
	__u64 address, memcg;
	struct watch *watch;
	__u32 slot;

	/* Copying turns the typed pointer into a number. A counter that is not a memcg's
	 * `memory` gives an address that matches no watch. */
	bpf_probe_read_kernel(&address, sizeof(address), ctx);
	memcg = address - OFFSET(mem_cgroup, memory);
	slot = slot_of(memcg);
	watch = watch_at(slot);
	if (!watch)
		return 0;
	if (watch->kind != WATCH_TASK)
		return add_demand(HOST_SLOT, pages); /* in our container, outside any task */
	if (!presume(watch, pages)) {
		measure(slot, pages);
		if (past_last_line(slot))
			condemn(watch, slot);
	}
	if (watch->doom)
		die_if_doomed();
	return 0;
}

/* The host's line. Processes in the root cgroup are never charged, and a probe on the page
 * allocator costs 15%. The scheduler's tick runs on every busy CPU and on no idle one. */
SEC("fentry/update_process_times")
int on_tick(void *ctx)
{
	struct watch *host = &shared.watches[HOST_SLOT];

	if (host->armed && host_available() < shared.available_line)
		fire(host, HOST_SLOT);
	return 0;
}

/* The last line again, for locked and kernel memory. The OOM killer stands down when the
 * process that called it is dying. */
SEC("fentry/mem_cgroup_out_of_memory")
int on_oom(__u64 *ctx)
{
	__u32 slot = slot_of_process(bpf_get_current_task());
	struct watch *task = watch_at(slot), *full = watch_at(slot_of(word_at((__u64)ctx, 0)));

	/* A limit that a task set inside itself is its own affair. */
	if (!task || !full || task->kind != WATCH_TASK || full->kind == WATCH_TASK)
		return 0;
	measure(slot, 0);
	if (task->demand > task->reserved)
		condemn(task, slot);
	if (task->doom)
		die(task);
	return 0;
}

/* A script that collects its killed child dies before it can run its next line. */
SEC("fentry/release_task")
int on_reap(void *ctx)
{
	die_if_doomed();
	return 0;
}

static __always_inline void stop_ignoring(__u32 pid)
{
	if (shared.ignored[pid % MAX_IGNORED] == pid)
		shared.ignored[pid % MAX_IGNORED] = 0;
}

/* Adoption. A loop of execs wakes the daemon until it has had one look at their parent. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(on_exec, struct task_struct *process)
{
	__u32 parent = process->real_parent->tgid, pid;
	struct watch *watch;

	if (!shared.watch_execs)
		return 0;
	stop_ignoring(process->tgid);
	if (shared.ignored[parent % MAX_IGNORED] == parent &&
	    process->cgroups == process->real_parent->cgroups)
		return 0;
	watch = watch_at(slot_of_process(bpf_get_current_task()));
	if ((!watch || watch->kind != WATCH_TASK) && (pid = own_pid()))
		notify(EVENT_EXEC, pid, parent);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int BPF_PROG(on_fork, struct task_struct *parent, struct task_struct *child)
{
	if (child->tgid != parent->tgid)
		stop_ignoring(child->tgid);
	return 0;
}

/* Called once for each victim of the kernel's own OOM killer, just before the signal. */
SEC("fentry/mem_cgroup_get_oom_group")
int on_oom_kill(__u64 *ctx)
{
	struct watch *watch = watch_at(slot_of_process(word_at((__u64)ctx, 0)));

	if (watch)
		__sync_fetch_and_add(&watch->oom_kills, 1);
	return 0;
}

SEC("fexit/try_to_free_mem_cgroup_pages")
int on_reclaim(__u64 *ctx)
{
	struct watch *watch = watch_at(slot_of(word_at((__u64)ctx, 0)));
	__u64 pages = ctx[1]; /* before 5.17, the pages asked for stand in for the pages won */

	if (!watch)
		return 0;
	if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_get_func_ret))
		bpf_get_func_ret(ctx, &pages);
	__sync_fetch_and_add(&watch->limit_hits, 1);
	__sync_fetch_and_add(&watch->reclaimed, pages);
	return 0;
}

struct stall {
	__u64 since_ns;
	__u64 frame; /* stalls nest: only the outermost is timed */
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, __u64); /* thread */
	__type(value, struct stall);
} stalls SEC(".maps");

SEC("fentry/psi_memstall_enter")
int on_stall(__u64 *ctx)
{
	struct stall stall = { .since_ns = bpf_ktime_get_ns(), .frame = word_at((__u64)ctx, 0) };
	__u64 thread = bpf_get_current_pid_tgid();

	if (slot_of_process(bpf_get_current_task()) < MAX_WATCHES)
		bpf_map_update_elem(&stalls, &thread, &stall, BPF_NOEXIST);
	return 0;
}

SEC("fentry/psi_memstall_leave")
int on_stall_end(__u64 *ctx)
{
	__u64 thread = bpf_get_current_pid_tgid();
	struct stall *stall = bpf_map_lookup_elem(&stalls, &thread);
	struct watch *watch;

	if (!stall || stall->frame != word_at((__u64)ctx, 0))
		return 0;
	watch = watch_at(slot_of_process(bpf_get_current_task()));
	if (watch)
		__sync_fetch_and_add(&watch->stall_ns, bpf_ktime_get_ns() - stall->since_ns);
	bpf_map_delete_elem(&stalls, &thread);
	return 0;
}

/* The rest are called by the daemon, and attached to nothing. */

/* Ties a slot to the cgroup directory that the daemon holds open. Returns 0 on success. */
SEC("syscall")
int bind_watch(struct call *call)
{
	struct task_struct *daemon = (void *)bpf_get_current_task();
	struct file *file = (void *)word_at((__u64)BPF_CORE_READ(daemon, files, fdt, fd), call->cgroup_fd);
	struct kernfs_node *node = BPF_CORE_READ(file, f_inode, i_private);
	__u64 subsystems = (__u64)BPF_CORE_READ(node, priv) + OFFSET(cgroup, subsys);
	__u64 memcg = word_at(subsystems, ENUM(cgroup_subsys_id, memory_cgrp_id));
	__u32 slot = call->slot;
	struct watch *watch = watch_at(slot);

	if (!watch || !memcg)
		return 1;
	watch->memcg = memcg;
	watch->cgroup_id = id_of(memcg);
	return bpf_map_update_elem(&slots, &memcg, &slot, BPF_ANY) != 0;
}

SEC("syscall")
int unbind_watch(struct call *call)
{
	__u32 slot = call->slot, *bound;
	struct watch *watch = watch_at(slot);
	__u64 memcg;

	if (!watch)
		return 1;
	memcg = watch->memcg;
	bound = bpf_map_lookup_elem(&slots, &memcg);
	if (bound && *bound == slot)
		bpf_map_delete_elem(&slots, &memcg);
	watch->kind = WATCH_FREE;
	return 0;
}

/* Frees pass no probe. A quiet task costs one read here, so scans are cheap at any size. */
__noinline __u32 scan_one(__u32 slot, __u64 count)
{
	struct watch *task = watch_at(slot);
	__s64 usage;

	if (!task || task->kind != WATCH_TASK)
		return 0;
	usage = usage_of(task->memcg);
	if ((usage == task->scanned_usage && usage == task->usage && !task->unmeasured) ||
	    task->cgroup_id != id_of(task->memcg))
		return 0;
	measure(slot, 0);
	task->scanned_usage = usage;
	barrier_var(count);
	if (count < MAX_WATCHES)
		shared.changed[count] = slot;
	return 1;
}

/* Lists the tasks whose memory has moved since the last scan, and returns how many. */
SEC("syscall")
int scan(struct call *call)
{
	__u32 count = 0;

	shared.available = host_available();
	for (__u32 slot = 0; slot < MAX_WATCHES && slot < shared.slots; slot++)
		count += scan_one(slot, count);
	return count;
}
