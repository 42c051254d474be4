// glibc's rules for the malloc family. The same program passes on glibc.
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define ALIGNED(block, align) ((block) && (uintptr_t)(block) % (align) == 0)
#define FAILS(call, error) (errno = 0, (call) == NULL && errno == (error))

void free_sized(void *, size_t) __attribute__((weak));
void free_aligned_sized(void *, size_t, size_t) __attribute__((weak));
int forks_seen(void);

static int is_all(const char *block, size_t size, char byte) {
    return size == 0 || (block[0] == byte && memcmp(block, block + 1, size - 1) == 0);
}

static void every_size(void) {
    for (size_t size = 0; size < 40 * MIB; size += 1 + size / 9) {
        char *dirty = malloc(size), *other = malloc(size);
        CHECK(ALIGNED(dirty, 16) && ALIGNED(other, 16) && dirty != other);
        size_t usable = malloc_usable_size(dirty);
        CHECK(usable >= size);
        memset(other, 2, size);
        memset(dirty, 1, usable);
        CHECK(is_all(other, size, 2));
        dirty = realloc(dirty, usable + 1);
        CHECK(is_all(dirty, usable, 1));
        errno = EDOM;
        free(other);
        free(dirty);
        free(NULL);
        CHECK(errno == EDOM);
        char *zeroed = calloc(size, 1);
        CHECK(ALIGNED(zeroed, 16) && is_all(zeroed, size, 0));
        free_sized ? free_sized(zeroed, size) : free(zeroed);
    }
    CHECK(malloc_usable_size(NULL) == 0);
}

static void impossible_sizes(void) {
    char *block = strdup("kept");
    void *result = block;
    size_t sizes[] = {SIZE_MAX, SIZE_MAX - 15, SIZE_MAX - 4096, PTRDIFF_MAX, PTRDIFF_MAX - 4096, 1ul << 56};
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        size_t size = sizes[at];
        CHECK(FAILS(malloc(size), ENOMEM) && FAILS(calloc(1, size), ENOMEM));
        CHECK(FAILS(realloc(block, size), ENOMEM) && FAILS(memalign(64, size), ENOMEM));
        CHECK(FAILS(valloc(size), ENOMEM) && FAILS(pvalloc(size), ENOMEM));
        CHECK(posix_memalign(&result, 64, size) == ENOMEM && result == block);
    }
    CHECK(FAILS(calloc(1ul << 32, 1ul << 32), ENOMEM));
    CHECK(FAILS(reallocarray(block, (1ul << 63) + 1, 2), ENOMEM));
    CHECK(strcmp(block, "kept") == 0);
    CHECK(realloc(block, 0) == NULL);
    CHECK((block = realloc(NULL, 0)) != NULL);
    free(block);
}

static void alignments(void) {
    void *block = NULL;
    for (size_t align = sizeof(void *); align <= 64 * MIB; align *= 2) {
        for (size_t size = 0; size < MIB; size = size * 5 + 1) {
            CHECK(posix_memalign(&block, align, size) == 0 && ALIGNED(block, align));
            memset(block, 3, size);
            block = realloc(block, size * 2 + 1);
            CHECK(ALIGNED(block, 16) && is_all(block, size, 3));
            free(block);
            block = aligned_alloc(align, size);
            CHECK(ALIGNED(block, align));
            free_aligned_sized ? free_aligned_sized(block, align, size) : free(block);
        }
    }
    size_t odd[][2] = {{0, 16}, {1, 16}, {3, 16}, {24, 32}, {48, 64}, {5000, 8192}};
    for (size_t at = 0; at < sizeof odd / sizeof *odd; at++) {
        CHECK(posix_memalign(&block, odd[at][0], 8) == EINVAL);
        block = memalign(odd[at][0], 8);
        CHECK(ALIGNED(block, odd[at][1]));
    }
    CHECK(FAILS(memalign(SIZE_MAX / 2 + 2, 8), EINVAL));
    size_t page = getpagesize();
    block = valloc(1);
    CHECK(ALIGNED(block, page));
    block = pvalloc(page + 1);
    CHECK(ALIGNED(block, page) && malloc_usable_size(block) >= 2 * page);
}

static void resizing(void) {
    char *block = NULL;
    size_t size = 0;
    for (size_t next = 1; next < 40 * MIB; size = next, next += 1 + next / 5) {
        CHECK((block = realloc(block, next)) && is_all(block, size, 4));
        memset(block, 4, next);
    }
    for (; size > 0; size = size * 4 / 5) CHECK((block = realloc(block, size)) && is_all(block, size, 4));
    CHECK(malloc_usable_size(block) < 8192);
    free(block);
}

static size_t resident(void) {
    size_t pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(fscanf(statm, "%*u %zu", &pages) == 1);
    fclose(statm);
    return pages * getpagesize();
}

static void tuning(void) {
    enum { COUNT = 64 << 10 };
    static char *blocks[COUNT];
    size_t before = mallinfo2().uordblks;
    for (int at = 0; at < COUNT; at++) blocks[at] = memset(malloc(1000), 5, 1000);
    struct mallinfo2 full = mallinfo2();
    CHECK(full.uordblks - before >= COUNT * 1000 && full.uordblks - before < COUNT * 1100);
    CHECK(full.arena >= full.uordblks && mallinfo().uordblks >= COUNT * 1000);
    size_t peak = resident();
    for (int at = 0; at < COUNT - 1; at++) free(blocks[at]);
    CHECK(malloc_trim(0) == 1 && resident() < peak - 50 * MIB);
    CHECK(mallinfo2().uordblks < before + MIB);
}

static void *churn(void *unused) {
    for (size_t turn = 0;; turn++) free(malloc(turn * 7919 % MIB));
    return unused;
}

static void *allocate(void *unused) { return (void)unused, malloc(100); }

static void forks(void) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
    for (int turn = 0; turn < 50; turn++) {
        int status;
        if (fork() == 0) {
            void *block = NULL;
            _exit(pthread_create(&thread, NULL, allocate, NULL) || pthread_join(thread, &block) || !block);
        }
        CHECK(wait(&status) > 0 && status == 0);
    }
    CHECK(forks_seen() == 100);
}

// This runs before the C library's own constructor.
static void *earliest;
static void before_libc(void) { earliest = calloc(1, 100); }
__attribute__((section(".preinit_array"), used)) static void (*hook)(void) = EARLY ? before_libc : (void (*)(void))getpid;

int main(void) {
    alarm(100);
    CHECK(!EARLY || (earliest && is_all(earliest, 100, 0)));
    free(earliest);
    every_size();
    impossible_sizes();
    alignments();
    resizing();
    tuning();
    forks();
}
