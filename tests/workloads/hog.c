/* A workload that takes and gives back memory as its arguments say, in order.
 *
 *   how=small|huge|populate|mlock|shared  the kind of memory taken from here on
 *   threads=N  take it with N threads         rate=N  at most N MiB a second
 *   grow=N     take N MiB more                free    give it all back
 *   size=N     grow or shrink to N KiB        at=S    pause until S seconds after the start
 *   sleep=S    pause                          hold    pause until killed
 *   mark=PATH  create a file                  await=PATH  pause until it exists
 *   fork=N     go on in N children, and wait for them
 *   behead     go on in a second thread, while the main one exits
 *   report     print the seconds spent growing, and the longest pause in them
 *   born       print the monotonic time at which it started
 *   watch=PATH print the least MemAvailable seen, in KiB, until the file exists
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)

static const char *how = "small";
static long threads = 1, regions;
static double born, rate, spent, worst_pause;
static struct { char *start; long size; } region[4096];

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec / 1e9;
}

static int is(const char *kind)
{
	return !strcmp(how, kind);
}

static void *take(void *bytes)
{
	long size = (long)bytes, index = __sync_fetch_and_add(&regions, 1);
	int flags = MAP_ANONYMOUS | MAP_NORESERVE | (is("shared") ? MAP_SHARED : MAP_PRIVATE);
	char *start = mmap(0, size, PROT_READ | PROT_WRITE,
			   flags | (is("populate") ? MAP_POPULATE : 0), -1, 0);
	double began = now(), last = began;

	if (start == MAP_FAILED || (is("mlock") && mlock(start, size))) {
		perror("hog");
		exit(1);
	}
	madvise(start, size, is("huge") ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	region[index].start = start;
	region[index].size = size;
	for (long at = 0; at < size; at += 4096) {
		start[at] = 1;
		if (at % MIB)
			continue;
		if (now() - last > worst_pause)
			worst_pause = now() - last;
		while (rate && now() - began < at / MIB / rate * threads)
			usleep(1000);
		last = now();
	}
	return NULL;
}

static void grow(long size)
{
	pthread_t thread[threads];
	double began = now();

	for (int i = 1; i < threads; i++)
		pthread_create(&thread[i], NULL, take, (void *)(size / threads));
	take((void *)(size / threads));
	for (int i = 1; i < threads; i++)
		pthread_join(thread[i], NULL);
	spent += now() - began;
}

static void resize(long size)
{
	static char *start;
	static long held;

	if (!start)
		start = mmap(0, 4096 * MIB, PROT_READ | PROT_WRITE,
			     MAP_ANONYMOUS | MAP_NORESERVE | MAP_PRIVATE, -1, 0);
	size &= ~4095L;
	if (size < held)
		madvise(start + size, held - size, MADV_DONTNEED);
	madvise(start, 4096 * MIB, MADV_NOHUGEPAGE);
	for (; held < size; held += 4096)
		start[held] = 1;
	held = size;
}

static void watch(const char *path)
{
	int meminfo = open("/proc/meminfo", O_RDONLY);
	long least = 1L << 60, available;
	char text[128] = "";

	mlockall(MCL_CURRENT);
	for (; access(path, F_OK); usleep(1000))
		if (pread(meminfo, text, sizeof(text) - 1, 0) > 0 &&
		    (available = atol(strstr(text, "MemAvailable:") + 13)) < least)
			least = available;
	dprintf(1, "%ld\n", least);
}

static void spread(int children)
{
	for (int i = 0; i < children; i++)
		if (!fork())
			return;
	while (wait(NULL) > 0)
		;
	exit(0);
}

static void *obey(void *words)
{
	for (char **word = words; *word; word++) {
		char *value = *word, *verb = strsep(&value, "=");
		pthread_t thread;

		if (!strcmp(verb, "how"))
			how = value;
		else if (!strcmp(verb, "threads"))
			threads = atol(value);
		else if (!strcmp(verb, "rate"))
			rate = atof(value);
		else if (!strcmp(verb, "grow"))
			grow(atol(value) * MIB);
		else if (!strcmp(verb, "free"))
			for (; regions; regions--)
				munmap(region[regions - 1].start, region[regions - 1].size);
		else if (!strcmp(verb, "sleep"))
			usleep(atof(value) * 1e6);
		else if (!strcmp(verb, "size"))
			resize(atol(value) << 10);
		else if (!strcmp(verb, "at"))
			for (double left; (left = born + atof(value) - now()) > 0;)
				usleep(left * 1e6);
		else if (!strcmp(verb, "watch"))
			watch(value);
		else if (!strcmp(verb, "hold"))
			for (;;)
				pause();
		else if (!strcmp(verb, "mark"))
			close(creat(value, 0644));
		else if (!strcmp(verb, "await"))
			while (access(value, F_OK))
				usleep(50000);
		else if (!strcmp(verb, "fork"))
			spread(atoi(value));
		else if (!strcmp(verb, "born"))
			dprintf(1, "%.4f\n", born);
		else if (!strcmp(verb, "report"))
			dprintf(1, "%.4f %.4f\n", spent, worst_pause);
		else if (!strcmp(verb, "behead") && !pthread_create(&thread, NULL, obey, word + 1))
			pthread_exit(NULL);
		else
			exit(2);
	}
	exit(0);
}

int main(int argc, char **argv)
{
	born = now();
	obey(argv + 1);
}
