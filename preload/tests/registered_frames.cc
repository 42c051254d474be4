// Registers frame descriptions as a JIT compiler does, and then unwinds.
#include <cstdint>
#include <unistd.h>
#include <unwind.h>

extern "C" void __register_frame(void *);

// One common entry, one function at an address that nothing uses, and the end.
struct __attribute__((packed, aligned(8))) {
    uint32_t common_length = 12, common_id = 0;
    uint8_t common[8] = {1, 0, 1, 0x78, 16};
    uint32_t length = 20, back_to_common = 20;
    uint64_t start = 0x1000, size = 16;
    uint32_t end = 0;
} frames[200];

int main() {
    alarm(60);
    // Enough for libgcc 13 and later to split a node of their tree.
    for (auto &frame : frames) frame.start += 16 * (&frame - frames), __register_frame(&frame);
    int seen = 0;
    _Unwind_Backtrace([](_Unwind_Context *, void *seen) { return ++*(int *)seen, _URC_NO_REASON; }, &seen);
    try {
        throw seen;
    } catch (int caught) {
        return caught < 2;
    }
}
