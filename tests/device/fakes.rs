//! A device's memory and queues.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nodalloc::device::{StreamArena, Timeline};
use nodalloc::rounder::Exact;
use nodalloc::source::{Capabilities, Refusal};
use nodalloc::{Bfc, Source};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// A queue that moves only when it is told to, or waited for.
#[derive(Default)]
pub struct Queue {
    pub reached: AtomicU64,
    pub waits: Mutex<Vec<u64>>,
    pub is_lost: AtomicBool,
}

impl Queue {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn reach(&self, point: u64) {
        self.reached.fetch_max(point, SeqCst);
    }

    pub fn waits(&self) -> Vec<u64> {
        self.waits.lock().unwrap().clone()
    }
}

impl Timeline for Queue {
    fn reached(&self) -> u64 {
        self.reached.load(SeqCst)
    }

    fn wait(&self, point: u64) {
        self.waits.lock().unwrap().push(point);
        if !self.is_lost.load(SeqCst) {
            self.reach(point);
        }
    }
}

/// Regions that touch wherever their alignment allows, and whose addresses are never used again.
#[derive(Default)]
pub struct Memory {
    pub capacity: usize,
    pub merges: bool,
    pub top: AtomicUsize,
    pub regions: Mutex<Vec<(usize, usize)>>,
}

impl Memory {
    pub fn new(capacity: usize, merges: bool) -> Arc<Self> {
        Arc::new(Self { capacity, merges, ..Self::default() })
    }

    pub fn held(&self) -> usize {
        self.regions.lock().unwrap().iter().map(|(_, size)| size).sum()
    }
}

impl Source for Memory {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        if self.held() + size > self.capacity {
            return Err(Refusal::new("the device is full"));
        }
        let address = self.top.load(SeqCst).next_multiple_of(align);
        self.top.store(address + size, SeqCst);
        self.regions.lock().unwrap().push((address, size));
        Ok(address)
    }

    unsafe fn release(&self, address: usize, size: usize, _align: usize) {
        self.regions.lock().unwrap().retain(|&region| region != (address, size));
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { merges: self.merges, ..Capabilities::default() }
    }
}

pub fn over(memory: &Arc<Memory>) -> StreamArena<Arc<Memory>> {
    StreamArena::new(Bfc::builder().rounder(Exact).source(Arc::clone(memory)).build().unwrap())
        .unwrap()
}

pub fn fixed(size: usize) -> StreamArena<Arc<Memory>> {
    let arena = Bfc::builder().rounder(Exact).source(Memory::new(size, false)).fixed(size);
    StreamArena::new(arena.build().unwrap()).unwrap()
}
