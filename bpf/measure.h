/* Reads demand and available memory from the kernel's live counters. */
#pragma once

#define MAX_NODES 64
#define MAX_ZONES 5
#define GENERATIONS 4
/* The cache of further sub-cgroups passes for demand, until the daemon looks again. */
#define MAX_SUBTREE_STEPS 64

/* The two kinds of LRU list, in the kernel's order. */
enum pages { ANON, CACHE };

#define ENUM(type, name) bpf_core_enum_value(enum type, name)
#define OFFSET(type, field) bpf_core_field_offset(((struct type *)0)->field)

static __always_inline __s64 word_at(__u64 address, __u64 index)
{
	__s64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (void *)(address + index * sizeof(word)));
	return word;
}

/* With MGLRU on, evictable pages are counted by generation and not in lru_zone_size. */
static __always_inline __u64 generations_of(__u64 lruvec)
{
	if (bpf_core_type_exists(struct lru_gen_folio))
		return lruvec + OFFSET(lruvec, lrugen) + OFFSET(lru_gen_folio, nr_pages);
	if (bpf_core_type_exists(struct lru_gen_struct))
		return lruvec + OFFSET(lruvec___6_1, lrugen) + OFFSET(lru_gen_struct, nr_pages);
	return 0;
}

/* Functions that are not static are verified once, however many loops call them. */
__noinline __s64 node_pages(__u64 node, __u64 kind)
{
	__u64 generations = generations_of(node + OFFSET(mem_cgroup_per_node, lruvec));
	__u32 zones = ENUM(zone_type, __MAX_NR_ZONES);
	__s64 counts[(MAX_ZONES - 1) * NR_LRU_LISTS + 2] = {};
	__s64 pages = 0;

	if (zones > MAX_ZONES)
		return 0;
	/* From the first zone's two lists to the last zone's, in one read. */
	bpf_probe_read_kernel(counts, ((zones - 1) * NR_LRU_LISTS + 2) * sizeof(long),
			      (long *)(node + OFFSET(mem_cgroup_per_node, lru_zone_size)) + 2 * kind);
	for (int zone = 0; zone < MAX_ZONES; zone++)
		pages += counts[zone * NR_LRU_LISTS] + counts[zone * NR_LRU_LISTS + 1];
	for (int generation = 0; generations && generation < GENERATIONS; generation++) {
		bpf_probe_read_kernel(counts, zones * sizeof(long),
				      (long *)generations + (2 * generation + kind) * zones);
		for (int zone = 0; zone < MAX_ZONES && zone < zones; zone++)
			pages += counts[zone];
	}
	return pages;
}

__noinline __s64 own_pages(__u64 memcg, __u64 kind)
{
	__s64 pages = 0;

	for (int i = 0; i < MAX_NODES && i < shared.nodes; i++) {
		__u64 node = word_at(memcg + OFFSET(mem_cgroup, nodeinfo), i);

		if (node)
			pages += node_pages(node, kind);
	}
	return pages;
}

/* LRU sizes are not hierarchical, so walk the subtree. A memcg starts with its css. */
__noinline __s64 subtree_pages(__u64 top, __u64 kind)
{
	__u64 children = OFFSET(cgroup_subsys_state, children);
	__u64 sibling = OFFSET(cgroup_subsys_state, sibling);
	__u64 parent = top, link = word_at(top + children, 0);
	__s64 pages = own_pages(top, kind);

	for (int step = 0; step < MAX_SUBTREE_STEPS; step++) {
		if (link != parent + children) {
			parent = link - sibling;
			pages += own_pages(parent, kind);
			link = word_at(parent + children, 0);
		} else if (parent != top) {
			link = word_at(parent + sibling, 0);
			parent = word_at(parent + OFFSET(cgroup_subsys_state, parent), 0);
		} else {
			break;
		}
	}
	return pages;
}

static __always_inline __s64 usage_of(__u64 memcg)
{
	return BPF_CORE_READ((struct mem_cgroup *)memcg, memory.usage.counter);
}

static __always_inline __s64 swap_of(__u64 memcg)
{
	return BPF_CORE_READ((struct mem_cgroup *)memcg, swap.usage.counter);
}

/* Moves as MemAvailable does; the daemon supplies the offset between the two. */
static __always_inline __s64 host_available(void)
{
	return word_at((__u64)&vm_zone_stat, ENUM(zone_stat_item, NR_FREE_PAGES)) +
	       word_at((__u64)&vm_node_stat, ENUM(node_stat_item, NR_INACTIVE_FILE)) +
	       word_at((__u64)&vm_node_stat, ENUM(node_stat_item, NR_ACTIVE_FILE)) +
	       word_at((__u64)&vm_node_stat, ENUM(node_stat_item, NR_SLAB_RECLAIMABLE_B));
}
