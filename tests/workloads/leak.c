/* Two functions allocate all the time. One of them frees. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK (1 << 20)

static void churn_and_free(void)
{
	free(memset(malloc(64 * CHUNK), 1, 2 * CHUNK));
}

static void forget_to_free(void)
{
	memset(malloc(CHUNK), 1, CHUNK);
}

int main(void)
{
	for (;; usleep(300000)) {
		churn_and_free();
		forget_to_free();
	}
}
