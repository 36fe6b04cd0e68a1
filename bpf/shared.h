/* What the BPF programs and the daemon both see. Memory is counted in pages. */
#pragma once

#define MAX_WATCHES 4224
#define HOST_SLOT 0
#define MAX_IGNORED 1024

enum watch_kind { WATCH_FREE, WATCH_TASK, WATCH_POOL, WATCH_HOST };

enum event_kind { EVENT_LINE, EVENT_LAST_LINE, EVENT_EXEC };

enum doom { DOOM_NONE, DOOM_LAST_LINE, DOOM_ORDERED };

struct event {
	__u32 kind;
	__u32 slot; /* for an exec, the pid as the daemon sees it */
	__u32 parent;
};

struct watch {
	__u64 memcg; /* kernel address */
	__u64 cgroup_id;
	__u32 kind;
	__u32 pool; /* slot of a task's pool */

	/* Written by the daemon. A watch fires once, and is then silent until armed again. */
	__s64 demand_line;
	__s64 usage_line; /* a pool's is its last line */
	__s64 reserved; /* for a pool, its capacity */
	__u64 armed;
	__u64 doom; /* once set, each process of the task dies at its next move */
	__u32 leader; /* the process whose end its scheduler sees, */
	__u32 leader_signal; /* and what the last line ends it with */

	/* A task's demand is measured. A pool's and the host's are running sums of their tasks'
	 * changes, so only their differences mean anything. */
	__s64 demand;
	__s64 peak;
	__s64 usage;
	__s64 scanned_usage;
	__s64 unmeasured; /* pages charged since the last measurement, and taken for demand */

	__u64 wakes;
	__u64 limit_hits;
	__u64 reclaimed;
	__u64 stall_ns;
	__u64 oom_kills;
};

struct shared {
	__u64 dropped; /* events that found the ring full */
	__s64 available; /* the host's free and reclaimable pages at the last scan */
	__s64 available_line;
	__u32 nodes; /* highest NUMA node, plus one */
	__u32 slots; /* highest slot in use, plus one */
	__u64 watch_execs;
	__u64 pid_ns_dev; /* both 0 if the daemon is in the host's pid namespace */
	__u64 pid_ns_ino;
	__u32 ignored[MAX_IGNORED]; /* by pid: parents none of whose children are work to adopt */
	__u32 changed[MAX_WATCHES]; /* the result of a scan */
	struct watch watches[MAX_WATCHES];
};

/* The argument of the programs that the daemon calls. */
struct call {
	__u32 slot;
	__u32 cgroup_fd;
};

_Static_assert(sizeof(struct event) == 12, "170 events fit a one-page ring");
_Static_assert(sizeof(struct watch) == 152, "a watch has no padding");
