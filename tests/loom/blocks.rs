//! Checks what an allocator hands out: a block has one owner at a time, keeps its contents, and
//! reaches each owner after all that the one before did to it.

use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use nodalloc::model;

const MOST_ADDRESSES: usize = 16;
const MARK: u8 = 0xa5;

#[derive(Clone)]
pub struct Blocks(Rc<RefCell<Record>>);

struct Record {
    live: BTreeMap<usize, usize>,
    /// loom sees the accesses to these, in place of those to the blocks.
    cells: Vec<(Option<usize>, UnsafeCell<()>)>,
}

impl Blocks {
    pub fn new() -> Self {
        let cells = (0..MOST_ADDRESSES).map(|_| (None, UnsafeCell::new(()))).collect();
        Self(Rc::new(RefCell::new(Record { live: BTreeMap::new(), cells })))
    }

    fn access(&self, address: usize) {
        model::touch_pages();
        let cells = &mut self.0.borrow_mut().cells;
        let cell = cells.iter_mut().find(|cell| cell.0.is_none_or(|its| its == address)).unwrap();
        cell.0 = Some(address);
        cell.1.with_mut(|_| ());
    }

    /// Takes over a block that has just been allocated.
    pub fn add(&self, address: usize, layout: Layout) -> usize {
        assert_ne!(address, 0, "an allocation failed");
        let (end, mut record) = (address + layout.size(), self.0.borrow_mut());
        let below = record.live.range(..end).next_back();
        assert!(below.is_none_or(|(_, &its_end)| its_end <= address), "a block has two owners");
        record.live.insert(address, end);
        drop(record);
        self.access(address);
        // SAFETY: the block is ours.
        unsafe { (address as *mut u8).write(MARK) };
        address
    }

    /// Lets go of a block that is about to be freed.
    pub fn remove(&self, address: usize) -> *mut u8 {
        self.access(address);
        // SAFETY: the block is ours.
        assert_eq!(unsafe { (address as *const u8).read() }, MARK, "a live page was released");
        self.0.borrow_mut().live.remove(&address).unwrap();
        address as *mut u8
    }
}
