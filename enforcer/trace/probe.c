/* For BCC. Follows anonymous pages from the stack that first touched them until they are freed,
 * so it works with any allocator. CGROUP_ID and CGROUP_LEVEL are defined by the caller. */
#include <uapi/linux/ptrace.h>

/* Of the small pages, one in this many is followed and stands for them all. */
#define SAMPLE 7

struct origin {
	u32 pid;
	int stack;
	/* A libc leaf such as memset has no frame, which hides its caller. That is here. */
	u64 top_of_stack;
};

struct page_use {
	struct origin origin;
	s64 pages;
};

BPF_STACK_TRACE(stacks, 8192);
BPF_TABLE("lru_hash", u64, u32, orders, 4096);
BPF_HASH(pages, u64, struct page_use, 262144);
BPF_HASH(kept, struct origin, s64, 16384);
/* What khugepaged has just copied and freed. The huge page that it maps next stands for that. */
BPF_ARRAY(collapsed, struct page_use, 1);

static int in_task(void)
{
	return bpf_get_current_ancestor_cgroup_id(CGROUP_LEVEL) == CGROUP_ID;
}

static struct page_use *collapse_under_way(void)
{
	u64 name[2] = {};
	int first = 0;

	bpf_get_current_comm(name, sizeof(name));
	return name[0] == *(u64 *)"khugepaged" ? collapsed.lookup(&first) : 0;
}

static void follow(u64 page, struct page_use use)
{
	if (!pages.update(&page, &use))
		kept.atomic_increment(use.origin, use.pages);
}

/* Returns whether the page was followed, and if so as what. */
static int forget(u64 page, struct page_use *use)
{
	struct page_use *found = pages.lookup(&page), copy;

	if (!found)
		return 0;
	*use = copy = *found;
	pages.delete(&page);
	kept.atomic_increment(copy.origin, -copy.pages);
	return 1;
}

RAW_TRACEPOINT_PROBE(mm_page_alloc)
{
	u64 page = ctx->args[0];
	u32 order = ctx->args[1];

	if (order && in_task())
		orders.update(&page, &order);
	return 0;
}

int on_new_page(struct pt_regs *ctx)
{
	u64 page = PT_REGS_PARM1(ctx);
	struct page_use use = {}, *copied;
	struct pt_regs user;
	u32 *order;

	if (!in_task()) {
		if ((copied = collapse_under_way()) && copied->pages) {
			follow(page, *copied);
			copied->pages = 0;
		}
		return 0;
	}
	order = orders.lookup(&page);
	if (!order && (page >> 6) % SAMPLE)
		return 0;
	use.pages = order ? 1L << *order : SAMPLE;
	use.origin.pid = bpf_get_current_pid_tgid() >> 32;
	use.origin.stack = stacks.get_stackid(ctx, BPF_F_USER_STACK);
	bpf_probe_read_kernel(&user, sizeof(user), (void *)bpf_task_pt_regs(bpf_get_current_task_btf()));
	bpf_probe_read_user(&use.origin.top_of_stack, 8, (void *)PT_REGS_SP(&user));
	follow(page, use);
	return 0;
}

/* Compaction and NUMA balancing move pages: the first argument takes the second one's place. */
int on_moved_page(struct pt_regs *ctx)
{
	struct page_use use = {};

	if (forget(PT_REGS_PARM2(ctx), &use))
		follow(PT_REGS_PARM1(ctx), use);
	return 0;
}

RAW_TRACEPOINT_PROBE(mm_page_free)
{
	u64 page = ctx->args[0];
	struct page_use use = {}, *copied;

	if (ctx->args[1])
		orders.delete(&page);
	if (forget(page, &use) && (copied = collapse_under_way())) {
		copied->origin = use.origin;
		copied->pages += use.pages;
	}
	return 0;
}
