//! A call takes at most 4 KiB of stack, since coroutines and signal handlers have little.

use std::cell::Cell;
use std::time::Duration;
use std::{iter, mem, ptr};

use memmap2::MmapMut;

use crate::case::{Case, case};
use crate::heap::{Block, Blocks, light_load, trim};
use crate::threads::{add_idle_thread, on_threads};
use crate::{KIB, MIB, os};

/// Binding a symbol at its first use saves all registers, which is the loader's cost and not ours.
const BOUND: (&str, &str) = ("LD_BIND_NOW", "1");

pub const CASES: &[Case] = &[
    case!(on_one_thread).with_variables(&[BOUND]),
    case!(on_several_threads).with_variables(&[BOUND]),
    case!(at_our_limit).with_variables(&[BOUND, ("NODALLOC_LIMIT", "400M")]).only_nodalloc(),
    case!(at_the_address_limit).with_variables(&[BOUND]),
    case!(on_two_nodes_in_a_cgroup).with_variables(&[BOUND]).in_cgroup(&[("memory.max", "600M")]),
];

/// Runs `work` on a painted stack, and returns how much of that it overwrote. It does not allocate.
fn depth_of(mut work: &mut dyn FnMut()) -> usize {
    const PAINT: u8 = 0xa7;
    thread_local!(static WORK: Cell<*mut ()> = const { Cell::new(ptr::null_mut()) });
    extern "C" fn enter() {
        // SAFETY: `depth_of` has stored the address of its argument, and waits for this to return.
        unsafe { (*WORK.get().cast::<&mut dyn FnMut()>())() }
    }
    let mut stack = MmapMut::map_anon(256 * KIB).unwrap();
    stack.fill(PAINT);
    WORK.set((&raw mut work).cast());
    // SAFETY: both contexts and the stack stay in place until `enter` has returned to `outer`.
    unsafe {
        let (mut outer, mut inner): (libc::ucontext_t, libc::ucontext_t) = mem::zeroed();
        os::check(libc::getcontext(&mut inner));
        inner.uc_stack.ss_sp = stack.as_mut_ptr().cast();
        inner.uc_stack.ss_size = stack.len();
        inner.uc_link = &raw mut outer;
        libc::makecontext(&mut inner, enter, 0);
        os::check(libc::swapcontext(&raw mut outer, &inner));
    }
    stack.iter().skip_while(|&&byte| byte == PAINT).count()
}

/// Measures each path, and then names all that went too deep.
fn check(paths: &[(&str, fn())]) {
    // The frames of the paths themselves, which are not the allocator's.
    const OUR_FRAMES: usize = 256;
    let mut too_deep = Vec::new();
    for &(name, mut path) in paths {
        let depth = depth_of(&mut path).saturating_sub(OUR_FRAMES);
        if depth > 4 * KIB {
            too_deep.push(format!("{name}: {depth} bytes"));
        }
    }
    assert!(too_deep.is_empty(), "{}", too_deep.join("\n"));
}

fn grow_and_shrink() {
    let (mut block, mut other) = (Block::filled(16), Block::filled(16));
    for power in (5..28).chain((5..27).rev()) {
        block.resize(1 << power);
        other.resize(1 << power.min(24));
    }
}

const COMMON_PATHS: &[(&str, fn())] = &[
    ("the first call", || drop(Block::new(40))),
    ("small blocks", || drop(Blocks::filled(40 * MIB, 600))),
    ("medium blocks", || drop(Blocks::filled(40 * MIB, 70 * KIB))),
    ("large blocks", || drop(Blocks::filled(60 * MIB, 5 * MIB))),
    ("a very large block", || drop(Block::new(200 * MIB))),
    ("zeroed blocks", || (4..28).for_each(|power| drop(Block::zeroed(1 << power)))),
    ("realloc", grow_and_shrink),
    ("a failing call", || assert!(Block::try_new(1 << 60).is_none())),
    ("a failing realloc", || assert!(!Block::new(MIB).try_resize(1 << 46))),
    ("calls that release idle memory", || light_load(Duration::from_millis(1500))),
    ("trimming", || {
        Blocks::filled(20 * MIB, 300).keep_one_in(100);
        trim();
    }),
];

fn on_one_thread() {
    check(COMMON_PATHS);
}

fn on_several_threads() {
    add_idle_thread();
    on_threads(2, |_| check(COMMON_PATHS));
}

fn on_two_nodes_in_a_cgroup() {
    check(&COMMON_PATHS[..1]);
    on_threads(1, |_| {
        os::pin_to(2);
        check(COMMON_PATHS);
    });
}

/// Takes all that can be had, and then frees enough for a message.
fn exhaust() {
    let _reserve = Block::new(20 * MIB);
    for size in [20 * MIB, 100 * KIB, 3000] {
        iter::from_fn(|| Block::try_new(size)).for_each(Block::keep);
    }
}

fn at_our_limit() {
    add_idle_thread();
    check(&[("running out", exhaust)]);
}

fn at_the_address_limit() {
    os::set_limit(libc::RLIMIT_AS, 400 * MIB);
    check(&[("running out", exhaust)]);
}
