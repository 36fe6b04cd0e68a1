/* The parts of libc and libbpf that are called through cffi. */

int mlockall(int flags);
int mallopt(int parameter, int value);
int malloc_trim(size_t pad);
long syscall(long number, ...);

struct bpf_object;
struct bpf_program;
struct bpf_link;
struct ring_buffer;

/* The leading members only: libbpf takes `sz` as the size that the caller knows. */
struct bpf_test_run_opts {
	size_t sz;
	const void *data_in;
	void *data_out;
	__u32 data_size_in;
	__u32 data_size_out;
	const void *ctx_in;
	void *ctx_out;
	__u32 ctx_size_in;
	__u32 ctx_size_out;
	__u32 retval;
	int repeat;
};

void *libbpf_set_print(void *printer);
struct bpf_object *bpf_object__open_file(const char *path, const void *options);
int bpf_object__load(struct bpf_object *object);
void bpf_object__close(struct bpf_object *object);
struct bpf_program *bpf_object__next_program(const struct bpf_object *object, struct bpf_program *previous);
int bpf_object__find_map_fd_by_name(const struct bpf_object *object, const char *name);
const char *bpf_program__name(const struct bpf_program *program);
const char *bpf_program__section_name(const struct bpf_program *program);
int bpf_program__fd(const struct bpf_program *program);
struct bpf_link *bpf_program__attach(const struct bpf_program *program);
int bpf_link__fd(const struct bpf_link *link);
int bpf_link__destroy(struct bpf_link *link);
int bpf_prog_test_run_opts(int program_fd, struct bpf_test_run_opts *options);
struct ring_buffer *ring_buffer__new(int map_fd, int (*on_event)(void *, struct event *, size_t), void *context, const void *options);
int ring_buffer__consume(struct ring_buffer *ring);
