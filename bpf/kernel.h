/* The few kernel fields that the programs read. libbpf finds their offsets at load time. */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct {
	long counter;
} atomic_long_t;

struct list_head {
	struct list_head *next;
};

struct kernfs_node {
	void *priv;
	__u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct list_head sibling;
	struct list_head children;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct kernfs_node *kn;
	struct cgroup_subsys_state *subsys[1];
};

struct css_set {
	struct cgroup_subsys_state *subsys[1];
};

struct page_counter {
	atomic_long_t usage;
};

struct lru_gen_folio {
	long nr_pages[1]; /* [generation][anon, file][zone] */
};

struct lruvec {
	struct lru_gen_folio lrugen;
};

/* The same member's type is called lru_gen_struct before 6.3. */
struct lru_gen_struct {
	long nr_pages[1];
};

struct lruvec___6_1 {
	struct lru_gen_struct lrugen;
};

struct mem_cgroup_per_node {
	struct lruvec lruvec;
	unsigned long lru_zone_size[1]; /* [zone][list] */
};

struct mem_cgroup {
	struct cgroup_subsys_state css;
	struct page_counter memory;
	struct page_counter swap;
	struct mem_cgroup_per_node *nodeinfo[];
};

struct inode {
	void *i_private;
};

struct file {
	struct inode *f_inode;
};

struct fdtable {
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct task_struct {
	int tgid;
	struct task_struct *real_parent;
	struct files_struct *files;
	struct css_set *cgroups;
};

#pragma clang attribute pop

enum cgroup_subsys_id { memory_cgrp_id };
enum zone_type { __MAX_NR_ZONES };
enum zone_stat_item { NR_FREE_PAGES };
enum node_stat_item { NR_INACTIVE_FILE, NR_ACTIVE_FILE, NR_SLAB_RECLAIMABLE_B };
enum lru_list { NR_LRU_LISTS = 5 };

extern const void vm_zone_stat __ksym;
extern const void vm_node_stat __ksym;
