//! The BFC arena, the pool and their parts, through the public API.

use std::alloc::Layout;

use nodalloc::{Backend, Bfc, Pool};

fn churn(backend: &dyn Backend, check: impl Fn()) {
    let mut seed = 88172645463325252u64;
    let mut random = move || {
        seed ^= seed << 13;
        seed ^= seed >> 7;
        seed ^= seed << 17;
        seed as usize
    };
    let mut live = Vec::new();
    for _ in 0..20_000 {
        match random() % 20 {
            0 => drop(backend.release(random() % (4 << 20))),
            1 => drop(backend.release_regions()),
            _ if live.len() < random() % 60 => {
                let size = 1 + random() % (1 << (random() % 21));
                let layout = Layout::from_size_align(size, 1 << (random() % 17)).unwrap();
                let block = backend.supply(layout).unwrap();
                assert!(block.start.addr().get().is_multiple_of(layout.align()));
                // SAFETY: the block is ours, and its fresh part is initialised.
                let bytes = unsafe { std::slice::from_raw_parts_mut(block.start.as_ptr(), size) };
                assert!(bytes[block.fresh].iter().step_by(251).all(|&byte| byte == 0));
                bytes.fill(7);
                live.push((block.start, layout));
            }
            _ if live.is_empty() => {}
            choice => {
                let (start, layout) = live.swap_remove(random() % live.len());
                let size = 1 + random() % (2 * layout.size());
                // SAFETY: the block is live, and was filled.
                assert_eq!(unsafe { start.read() }, 7);
                // SAFETY: the block is live.
                if choice < 6 && unsafe { backend.resize(start, layout, size) }.is_some() {
                    live.push((start, Layout::from_size_align(size, layout.align()).unwrap()));
                } else {
                    // SAFETY: the block is live.
                    unsafe { backend.take_back(start, layout) };
                }
            }
        }
        check();
    }
}

#[test]
fn back_ends_survive_churn() {
    let arena = Bfc::builder().build().unwrap();
    churn(&arena, || arena.check_invariants());
    let pool = Pool::builder().build().unwrap();
    churn(&pool, || pool.check_invariants());
}
