//! Feature `hardened`: each misuse stops the process, and is named.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr::NonNull;

use allocator_api2::alloc::Allocator;
use nodalloc::Placement;

use crate::ALLOC;
use crate::support::{MIB, isolated, passes_in_fork};

/// Runs `misuse` on a new block of each size, and expects to be stopped with `name` each time.
fn assert_stops(name: &str, misuse: unsafe fn(*mut u8, Layout)) {
    const SIZES: [usize; 6] = [24, 64, 3000, 32 << 10, 200 << 10, 9 * MIB];
    for backend in ["bfc", "pool"] {
        let stderr = isolated(&[("NODALLOC_BACKEND", backend)], || {
            for layout in SIZES.map(|size| Layout::from_size_align(size, 8).unwrap()) {
                // SAFETY: none, on purpose: the child is stopped at the misuse.
                assert!(!passes_in_fork(|| unsafe { misuse(ALLOC.alloc(layout), layout) }));
            }
        });
        if let Some(stderr) = stderr {
            assert_eq!(stderr.matches(name).count(), SIZES.len(), "{stderr}");
        }
    }
}

macro_rules! misuses {
    ($($test:ident, $name:literal, |$block:pat_param, $layout:ident| $misuse:expr;)*) => {$(
        #[test]
        fn $test() {
            // SAFETY: as in `assert_stops`.
            assert_stops($name, |$block, $layout| unsafe { $misuse });
        }
    )*};
}

fn longer(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + 1, 8).unwrap()
}

misuses! {
    a_block_from_elsewhere, "foreign", |_, layout| ALLOC.dealloc(System.alloc(layout), layout);
    an_inner_pointer, "foreign", |block, layout| ALLOC.dealloc(block.add(16), layout);
    a_second_free, "double free", |block, layout| {
        ALLOC.dealloc(block, layout);
        ALLOC.dealloc(block, layout)
    };
    a_resize_after_free, "double free", |block, layout| {
        ALLOC.dealloc(block, layout);
        black_box(ALLOC.realloc(block, layout, layout.size() - 1));
    };
    a_second_free_through_a_handle, "double free", |_, layout| {
        let handle = Placement::Local.allocator().unwrap();
        let block: NonNull<u8> = handle.allocate(layout).unwrap().cast();
        handle.deallocate(block, layout);
        handle.deallocate(block, layout)
    };
    a_wrong_size, "wrong size", |block, layout| ALLOC.dealloc(block, longer(layout));
    a_write_past_the_end, "overflow", |block, layout| {
        block.add(layout.size()).write_volatile(!block.add(layout.size()).read_volatile());
        ALLOC.dealloc(block, layout)
    };
    a_write_after_free, "write after free", |block, layout| {
        ALLOC.dealloc(block, layout);
        block.add(20).write_volatile(1);
        black_box(ALLOC.alloc(layout));
    };
}

#[test]
fn users_of_the_node_allocator_leave_no_marks() {
    let state = nodalloc::ProcessState::global();
    let node = state.allocator(state.topology().home_node()).unwrap();
    let mut dirty = allocator_api2::vec::Vec::new_in(node);
    dirty.resize(48 * MIB, 1u8);
    drop(dirty);
    let blocks: Vec<_> = (0..48).map(|_| black_box(vec![0u8; MIB])).collect();
    assert!(blocks.iter().all(|block| block[0] == 0 && block[MIB - 1] == 0));
}
