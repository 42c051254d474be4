// A library that registers allocating fork handlers before the first call of malloc.
#include <pthread.h>
#include <stdlib.h>

static int seen;

static void allocate(void) {
    free(malloc(5000 + 100 * seen++));
    free(malloc(4 << 20));
}

__attribute__((constructor)) static void at_load(void) { pthread_atfork(allocate, allocate, allocate); }

int forks_seen(void) { return seen; }
