// Every slow path, from a thread with the smallest stack there is.
#include <limits.h>
#include <malloc.h>
#include <pthread.h>

#include "check.h"

static void *work(void *unused) {
    for (size_t size = 1; size < 80 * MIB; size += 1 + size / 2) free(realloc(malloc(size), 2 * size));
    CHECK(malloc((size_t)1 << 47) == NULL);
    malloc_trim(0);
    return unused;
}

int main(void) {
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
    CHECK(!pthread_create(&thread, &attributes, work, NULL) && !pthread_join(thread, NULL));
}
