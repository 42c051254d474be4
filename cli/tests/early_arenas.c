/* Stands in for an interpreter that has made an arena before nodalloc is loaded. */
#include <assert.h>
#include <malloc.h>
#include <stddef.h>
#include <sys/mman.h>

#define SIZE ((size_t)1 << 20)

typedef struct {
    void *context;
    void *(*allocate)(void *, size_t);
    void (*free)(void *, void *, size_t);
} ArenaAllocator;

static int unmapped;
static void *early;

static void *map(void *context, size_t size) {
    assert(context == &unmapped);
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void unmap(void *context, void *arena, size_t size) {
    *(int *)context += munmap(arena, size) == 0;
}

static ArenaAllocator current = {&unmapped, map, unmap};

void PyObject_GetArenaAllocator(ArenaAllocator *allocator) { *allocator = current; }
void PyObject_SetArenaAllocator(ArenaAllocator *allocator) { current = *allocator; }

static void before_any_library(void) { early = current.allocate(current.context, SIZE); }
__attribute__((used, section(".preinit_array"))) static void (*run_first)(void) = before_any_library;

int main(void) {
    assert(current.allocate != map);
    void *late = current.allocate(current.context, SIZE);
    assert(malloc_usable_size(late) >= SIZE && (size_t)late % (16 << 10) == 0);
    current.free(current.context, late, SIZE);
    assert(unmapped == 0);
    current.free(current.context, early, SIZE);
    assert(unmapped == 1);
}
