//! A process whose addresses are limited.

use crate::support::*;

#[test]
fn under_ulimit_v_most_of_the_room_is_used_and_then_requests_fail() {
    for backend in ["bfc", "pool"] {
        let limited = ["sh", "-c", "ulimit -v 524288 && exec \"$@\"", "sh"];
        // glibc would set 64 MiB aside for the harness's thread.
        let variables = [("NODALLOC_BACKEND", backend), ("MALLOC_ARENA_MAX", "1")];
        isolated_under(&limited, &variables, || assert_exhaustion_is_survived(420 * MIB));
    }
}
