//! Calls to the global allocator, and a plain model of them: blocks are aligned, apart, and keep
//! what was written. The property tests and the fuzzer share it.

use std::alloc::{GlobalAlloc, Layout};
use std::collections::BTreeMap;
use std::slice;

use crate::ALLOC;

#[derive(Clone, Debug)]
pub enum Call {
    Allocate { size: usize, align: usize, zeroed: bool, count: usize },
    Free(usize),
    FreeElsewhere(usize),
    Resize(usize, usize),
    Trim,
}

/// Live blocks by address, each with the byte that fills it.
#[derive(Default)]
pub struct Model(BTreeMap<usize, (Layout, u8)>);

pub fn holds(address: usize, size: usize, byte: u8) -> bool {
    // SAFETY: callers pass the initialised start of a live block.
    let bytes = unsafe { slice::from_raw_parts(address as *const u8, size) };
    bytes[0] == byte && bytes[1..] == bytes[..size - 1]
}

impl Model {
    fn add(&mut self, block: *mut u8, layout: Layout) {
        let address = block as usize;
        assert!(address != 0 && address.is_multiple_of(layout.align()), "{block:p} {layout:?}");
        let before = self.0.range(..address + layout.size()).next_back();
        assert!(before.is_none_or(|(start, (other, _))| start + other.size() <= address));
        let byte = self.0.len() as u8 | 1;
        // SAFETY: the block is live and this long.
        unsafe { block.write_bytes(byte, layout.size()) };
        self.0.insert(address, (layout, byte));
    }

    fn remove(&mut self, which: usize) -> Option<(usize, Layout, u8)> {
        let address = *self.0.keys().nth(which.checked_rem(self.0.len())?)?;
        let (layout, byte) = self.0.remove(&address)?;
        assert!(holds(address, layout.size(), byte), "{layout:?} changed");
        Some((address, layout, byte))
    }

    pub fn apply(&mut self, call: &Call) -> Option<()> {
        // SAFETY: each block is freed once, with the layout that the model has for it.
        let free = |(address, layout, _)| unsafe { ALLOC.dealloc(address as *mut u8, layout) };
        match *call {
            Call::Allocate { size, align, zeroed, count } => {
                let layout = Layout::from_size_align(size, align).unwrap();
                for _ in 0..count {
                    // SAFETY: the size is not zero.
                    let block = unsafe {
                        if zeroed { ALLOC.alloc_zeroed(layout) } else { ALLOC.alloc(layout) }
                    };
                    assert!(!zeroed || holds(block as usize, size, 0), "{layout:?} is not zero");
                    self.add(block, layout);
                }
            }
            Call::Free(which) => free(self.remove(which)?),
            Call::FreeElsewhere(which) => {
                let blocks: Vec<_> = (0..100).filter_map(|_| self.remove(which)).collect();
                std::thread::spawn(move || blocks.into_iter().for_each(free)).join().unwrap();
            }
            Call::Resize(which, size) => {
                let (address, old, byte) = self.remove(which)?;
                // SAFETY: the block is live, and the size is not zero.
                let block = unsafe { ALLOC.realloc(address as *mut u8, old, size) };
                assert!(holds(block as usize, size.min(old.size()), byte), "{old:?} to {size}");
                self.add(block, Layout::from_size_align(size, old.align()).unwrap());
            }
            Call::Trim => drop(nodalloc::trim()),
        }
        Some(())
    }
}

/// Makes the calls and frees what they leave, which must bring the statistics back.
pub fn check(calls: &[Call]) {
    let in_use = || nodalloc::stats().total.memory.in_use;
    let before = in_use();
    let mut model = Model::default();
    calls.iter().for_each(|call| _ = model.apply(call));
    let live: usize = model.0.values().map(|(layout, _)| layout.size()).sum();
    assert!(in_use() >= before + live);
    while model.apply(&Call::Free(0)).is_some() {}
    drop(model);
    // The first thread leaves a little of std's behind.
    assert!(in_use().abs_diff(before) < 4096, "{before} became {}", in_use());
}
