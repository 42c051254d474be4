/* Every function of nodalloc.h. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <nodalloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SIZE ((size_t)16 << 20)

static void keep(void *context, const char *bytes, size_t count) {
    *(char **)context = strndup(bytes, count);
}

static void *leave_elsewhere(void *entry) {
    assert(nodalloc_scope_leave((nodalloc_entry *)entry) == EPERM);
    return NULL;
}

int main(void) {
#ifdef NODALLOC_WEAK
    if (!nodalloc_get_stats) return puts("absent"), 0;
#endif
    nodalloc_start_sampling(1 << 20);
    assert(nodalloc_is_sampling());
    nodalloc_scope *scope = nodalloc_scope_new("load \xff");
    nodalloc_entry *entry = nodalloc_scope_enter(scope);
    void *block = memset(malloc(SIZE), 1, SIZE);
    pthread_t thread;
    pthread_create(&thread, NULL, leave_elsewhere, entry);
    pthread_join(thread, NULL);
    assert(nodalloc_scope_leave(entry) == 0);
    assert(nodalloc_scope_live_bytes(scope) >= SIZE);

    nodalloc_stats stats;
    assert(nodalloc_get_stats(NODALLOC_ALL_NODES, &stats, sizeof stats) == 0);
    assert(stats.in_use >= SIZE && stats.charged >= SIZE && stats.limit == 0 && !stats.pressure);
    assert(nodalloc_get_stats(1000, &stats, sizeof stats) == ENOENT);
    /* A program built with a shorter struct. */
    stats.resident = 7;
    nodalloc_get_stats(NODALLOC_ALL_NODES, &stats, offsetof(nodalloc_stats, resident));
    assert(stats.resident == 7);

    char *text;
    assert(nodalloc_report("txt", keep, &text) == 0 && strstr(text, "load \xef\xbf\xbd"));
    assert(strstr(text, "header.c:"));
    assert(nodalloc_report("xml", keep, &text) == -1 && strstr(text, "must be txt"));

    free(block);
    assert(nodalloc_scope_live_bytes(scope) < SIZE && nodalloc_scope_peak_bytes(scope) >= SIZE);
    nodalloc_scope_free(scope);
    nodalloc_trim();
    nodalloc_get_stats(NODALLOC_ALL_NODES, &stats, sizeof stats);
    assert(stats.resident < SIZE);
    nodalloc_stop_sampling();
    assert(!nodalloc_is_sampling());
    puts("present");
}
