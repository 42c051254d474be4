/* Statistics, reports, sampling and scopes for programs whose malloc is nodalloc.
 *
 * Link with -lnodalloc. Or define NODALLOC_WEAK before including this file and link nothing: the
 * functions are then null unless the library is preloaded, so test one before you call any.
 * Any thread may call them, but no signal handler. Sizes are in bytes.
 */
#ifndef NODALLOC_H
#define NODALLOC_H

#include <stddef.h>

#ifdef NODALLOC_WEAK
#define NODALLOC_API __attribute__((weak))
#else
#define NODALLOC_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Later versions add fields at the end only. */
typedef struct nodalloc_stats {
    size_t in_use;      /* live blocks, after rounding */
    size_t peak_in_use; /* the most that was in use */
    size_t resident;    /* memory that may have pages */
    size_t reserved;    /* address space taken from the system */
    size_t cached;      /* free memory that is resident */
    size_t metadata;    /* the allocator's own tables */
    size_t charged;     /* what the limits are compared with */
    size_t limit;       /* where allocations fail, or 0 */
    size_t soft_limit;  /* where reclaiming starts, or 0 */
    size_t pressure;    /* 1 while the heap is over its soft limit */
} nodalloc_stats;

#define NODALLOC_ALL_NODES (-1)

/* Fills in the figures of a NUMA node, or of all. `size` is sizeof(nodalloc_stats).
 * Returns 0, or ENOENT if the heap has no such node. */
NODALLOC_API int nodalloc_get_stats(int node, nodalloc_stats *stats, size_t size);

/* Makes a report, and passes all of it to one call of `receive`. `format` is "txt", "json", "pprof"
 * or "html", or a file name with such an extension. It works when the heap is at its limit.
 * Returns 0. Or it returns -1, and `receive` gets the reason instead. The bytes do not end in a zero. */
NODALLOC_API int nodalloc_report(const char *format,
                                 void (*receive)(void *context, const char *bytes, size_t count),
                                 void *context);

/* Samples a stack once in about `interval` bytes allocated; 0 keeps the interval, 2 MiB at first.
 * Older blocks are not in the profile. */
NODALLOC_API void nodalloc_start_sampling(size_t interval);
/* Sampled blocks stay in the profile until they are freed. */
NODALLOC_API void nodalloc_stop_sampling(void);
NODALLOC_API int nodalloc_is_sampling(void);

/* Gives free memory back to the kernel, and returns how much. */
NODALLOC_API size_t nodalloc_trim(void);

/* A named piece of work. It is charged for what a thread allocates while inside it, until each
 * block is freed, by any thread. */
typedef struct nodalloc_scope nodalloc_scope;
/* One thread's stay in a scope. */
typedef struct nodalloc_entry nodalloc_entry;

/* Makes a scope inside the one that this thread is in, if any. The name is copied. */
NODALLOC_API nodalloc_scope *nodalloc_scope_new(const char *name);
/* Gives up the handle. The scope stays in reports, and its entries stay valid. Null is ignored. */
NODALLOC_API void nodalloc_scope_free(nodalloc_scope *scope);
/* Several threads may be in one scope, each with its own entry. */
NODALLOC_API nodalloc_entry *nodalloc_scope_enter(const nodalloc_scope *scope);
/* Ends the stay and frees the entry. Entries may be left in any order.
 * Returns 0, or EPERM and does nothing if another thread made the entry. */
NODALLOC_API int nodalloc_scope_leave(nodalloc_entry *entry);
/* What the scope and those inside it hold, and the most that they have held. */
NODALLOC_API size_t nodalloc_scope_live_bytes(const nodalloc_scope *scope);
NODALLOC_API size_t nodalloc_scope_peak_bytes(const nodalloc_scope *scope);

#ifdef __cplusplus
}
#endif

#endif
