// The standard's rules for new and delete. It is built as a program and as a plug-in.
#include <cstdint>
#include <cstring>
#include <dlfcn.h>
#include <new>
#include <pthread.h>

#include "check.h"

static const size_t TOO_MUCH = size_t{1} << 56;
static const std::align_val_t WIDE{256};
static int calls;

template <class Call> static bool throws(Call call) {
    try {
        call();
    } catch (const std::bad_alloc &) {
        return true;
    }
    return false;
}

static void all_forms_fail() {
    CHECK(throws([] { return operator new(TOO_MUCH); }));
    CHECK(throws([] { return operator new[](SIZE_MAX); }));
    CHECK(throws([] { return operator new(TOO_MUCH, WIDE); }));
    CHECK(throws([] { return operator new[](TOO_MUCH, WIDE); }));
    CHECK(!operator new(TOO_MUCH, std::nothrow) && !operator new[](TOO_MUCH, std::nothrow));
    CHECK(!operator new(TOO_MUCH, WIDE, std::nothrow) && !operator new[](TOO_MUCH, WIDE, std::nothrow));
}

static void *wide(void *block) {
    CHECK(block && reinterpret_cast<uintptr_t>(block) % 256 == 0);
    return block;
}

static void all_forms_work(size_t size) {
    operator delete(operator new(size));
    operator delete(operator new(size), size);
    operator delete(operator new(size, std::nothrow), std::nothrow);
    operator delete[](operator new[](size));
    operator delete[](operator new[](size), size);
    operator delete(wide(operator new(size, WIDE)), WIDE);
    operator delete(wide(operator new(size, WIDE)), size, WIDE);
    operator delete[](wide(operator new[](size, WIDE)), WIDE);
    operator delete[](wide(operator new[](size, WIDE, std::nothrow)), size, WIDE);
}

#ifdef REPLACE
// A program's own basic forms, whose blocks are not malloc's.
static int made, dropped;
void *operator new(size_t size) { return made++, static_cast<char *>(malloc(size + 48)) + 48; }
void operator delete(void *block) noexcept { dropped++, free(static_cast<char *>(block) - 48); }

int main() {
    // Asking the loader would free this text, and could wait for a constructor that waits for us.
    const char *error = dlopen("/no such library", RTLD_NOW) ? "" : dlerror();
    all_forms_work(100);
    CHECK(strstr(error, "no such library"));
    CHECK(made == 5 && dropped == 5);
}
#else
extern "C" int run() {
    for (size_t size = 0; size < 4 * MIB; size = size * 3 + 1) all_forms_work(size);
    all_forms_fail();

    std::set_new_handler([] { calls++, throw std::bad_alloc(); });
    all_forms_fail();
    CHECK(calls == 8);

    std::set_new_handler([] { ++calls == 11 && std::set_new_handler(nullptr); });
    CHECK(throws([] { return operator new(TOO_MUCH); }) && calls == 11);

    // Under a limit of 64 MiB, a handler that makes room.
    static void *reserve = operator new(40 * MIB);
    std::set_new_handler([] { calls++, operator delete(reserve); });
    CHECK(operator new(40 * MIB) && calls == 12);
    return 0;
}

// Its unwinding passes through the allocator's frame at the bottom of the thread's stack.
static void *exit_early(void *result) { pthread_exit(result); }

int main() {
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, nullptr, exit_early, &calls) && !pthread_join(thread, &result));
    CHECK(result == &calls);
    return run();
}
#endif
