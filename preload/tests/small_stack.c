// A thread with the smallest stack that x86-64 allows takes the deepest paths: building a heap,
// reading the cgroup's files, and failing.
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

#include "check.h"

static void *allocate(void *unused) {
    for (int i = 0; i < 3000; i++) {
        char *block = malloc(i % 100 ? 10 * i + 1 : 3 << 20);
        CHECK(block);
        *block = 1;
    }
    free(calloc(1, 40 << 20));
    CHECK(!malloc((size_t)1 << 47));
    return unused;
}

int main(void) {
    pthread_attr_t small;
    pthread_t thread;
    free(malloc(1));
    CHECK(!pthread_attr_init(&small) && !pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN));
    CHECK(!pthread_create(&thread, &small, allocate, NULL) && !pthread_join(thread, NULL));
}
