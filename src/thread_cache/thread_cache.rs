//! One thread's bins for one heap, and the owner's paths through them.

use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use super::bin::{Bin, Stack};
use super::class::SizeClass;
use super::meta::MetadataArena;
use super::sizing::{self, Budget};
use crate::sys::sync::{AtomicPtr, AtomicUsize};
use crate::sys::{self, Lock, WINDOW_SHIFT};

/// A heap's number. Real heaps count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HeapId(pub u16);

impl HeapId {
    pub(crate) const NONE: Self = Self(u16::MAX);
}

/// The heap behind a cache.
pub(crate) trait Upstream {
    fn meta(&self) -> &MetadataArena;

    /// Fills the start of `blocks` with small blocks, the best last, and returns how many.
    fn take(&self, class: SizeClass, blocks: &mut [usize]) -> usize;

    /// # Safety
    /// The caller gives up `blocks`, which are of this heap and class.
    unsafe fn put(&self, class: SizeClass, blocks: &[usize]);
}

const NO_WINDOW: usize = usize::MAX;
/// Their owner's first writes would miss one after another. Further on, the processor sees the stride.
const PREFETCHED_BLOCKS: usize = 32;
/// A bin that is refused room this often takes some from another.
const REFUSALS_PER_REBALANCE: u32 = 16;

/// A cache belongs to one heap for good, and to one thread at a time. It is never freed.
#[repr(C, align(64))]
pub(crate) struct ThreadCache {
    pub(super) bins: [Bin; SizeClass::COUNT],
    /// An address window in which every block is this heap's.
    window: AtomicUsize,
    pub(crate) leaf: Leaf,
    pub(crate) heap: HeapId,
    /// Whether a placement made this the thread's current cache, rather than the thread's node.
    pub(crate) placed: AtomicBool,
    /// While allocations are watched, the owner may take fewer bytes than this without being seen.
    pub(crate) allowance: AtomicUsize,
    /// Over the system allocator, bytes that are charged and that the owner has yet to use.
    pub(crate) credit: AtomicUsize,
    /// Counts the owner's slow paths.
    pub(crate) misses: AtomicU64,
    /// Blocks that owners on other nodes have freed into this cache.
    pub(crate) remote_frees: AtomicU64,
    /// The next in the ring of the owner's caches, or null without an owner.
    pub(super) sibling: AtomicPtr<ThreadCache>,
    /// The cache in that ring that was last asked for by heap, or null.
    pub(super) recent: AtomicPtr<ThreadCache>,
    pub(super) next_spare: AtomicPtr<ThreadCache>,
    /// The next in the list of all caches.
    pub(super) older: AtomicPtr<ThreadCache>,
    /// Whether a fork has left the ledger locked by a thread that does not exist.
    pub(super) is_lost: AtomicBool,
    /// The owner may hold this across calls to a back end, so others only ever try it.
    pub(super) ledger: Lock<Ledger>,
}

/// The part of the address map that a cache's owner last had a block from. Only the owner writes it.
pub(crate) struct Leaf {
    pub(crate) number: core::sync::atomic::AtomicUsize,
    pub(crate) address: core::sync::atomic::AtomicUsize,
}

impl Leaf {
    const fn none() -> Self {
        use core::sync::atomic::AtomicUsize;
        Self { number: AtomicUsize::new(usize::MAX), address: AtomicUsize::new(0) }
    }
}

pub(super) struct Ledger {
    pub(super) stacks: [Stack; SizeClass::COUNT],
    budget: Budget,
    refusals: u32,
}

impl ThreadCache {
    pub(super) const fn new(heap: HeapId) -> Self {
        Self {
            bins: [const { Bin::new() }; SizeClass::COUNT],
            window: AtomicUsize::new(NO_WINDOW),
            leaf: Leaf::none(),
            heap,
            placed: AtomicBool::new(false),
            allowance: AtomicUsize::new(0),
            credit: AtomicUsize::new(0),
            misses: AtomicU64::new(0),
            remote_frees: AtomicU64::new(0),
            sibling: AtomicPtr::new(ptr::null_mut()),
            recent: AtomicPtr::new(ptr::null_mut()),
            next_spare: AtomicPtr::new(ptr::null_mut()),
            older: AtomicPtr::new(ptr::null_mut()),
            is_lost: AtomicBool::new(false),
            ledger: Lock::new(Ledger {
                stacks: [Stack::EMPTY; SizeClass::COUNT],
                budget: Budget::EMPTY,
                refusals: 0,
            }),
        }
    }

    /// Whether `block` is certainly of this cache's heap.
    #[inline(always)]
    pub(crate) fn covers(&self, block: *mut u8) -> bool {
        block.addr() >> WINDOW_SHIFT == self.window.load(Relaxed)
    }

    pub(crate) fn window(&self) -> Option<usize> {
        Some(self.window.load(Relaxed)).filter(|&window| window != NO_WINDOW)
    }

    /// # Safety
    /// Until the next call, every block in `window` is this heap's.
    pub(crate) unsafe fn set_window(&self, window: Option<usize>) {
        self.window.store(window.unwrap_or(NO_WINDOW), Relaxed);
    }
}

impl Ledger {
    /// Lowers a bin's capacity. The bin may hold more than that until its next slow path.
    pub(super) fn shrink(&mut self, class: SizeClass, capacity: u16) {
        let stack = &mut self.stacks[class.index()];
        self.budget.give_up((stack.capacity - capacity) as usize * class.size());
        stack.capacity = capacity;
    }
}

/// A cache in the hands of its owner, or one of the placeholders whose bins never open.
#[derive(Clone, Copy)]
pub(crate) struct OwnedCache(&'static ThreadCache, PhantomData<*const ()>);

impl core::ops::Deref for OwnedCache {
    type Target = ThreadCache;

    #[inline(always)]
    fn deref(&self) -> &ThreadCache {
        self.0
    }
}

impl OwnedCache {
    /// # Safety
    /// This thread owns `cache` for as long as it uses the result, or `cache` is a placeholder.
    #[inline(always)]
    pub(super) unsafe fn new(cache: &'static ThreadCache) -> Self {
        Self(cache, PhantomData)
    }

    #[inline(always)]
    pub(super) fn get(self) -> &'static ThreadCache {
        self.0
    }

    /// A block of `class`, for a request of `size` bytes.
    #[inline(always)]
    pub(crate) fn pop(self, class: SizeClass, size: usize) -> Option<NonNull<u8>> {
        let is_allowed = || {
            let allowance = self.allowance.load(Relaxed);
            (size < allowance).then(|| self.allowance.store(allowance - size, Relaxed)).is_some()
        };
        // SAFETY: we are the owner.
        unsafe { self.bins[class.index()].pop(is_allowed) }
    }

    /// As [`Self::pop`], for a caller that has dealt with the watchers.
    #[inline(always)]
    pub(crate) fn pop_watched(self, class: SizeClass) -> Option<NonNull<u8>> {
        // SAFETY: we are the owner.
        unsafe { self.bins[class.index()].pop(|| true) }
    }

    /// Returns false if the block has to take the slow path.
    ///
    /// # Safety
    /// The caller gives up `block`, which is of this cache's heap and of `class`.
    #[inline(always)]
    pub(crate) unsafe fn push(self, class: SizeClass, block: *mut u8) -> bool {
        // SAFETY: we are the owner; the rest is the caller's promise.
        unsafe { self.bins[class.index()].push(block) }
    }

    /// Follows a failed pop: reopens the bin, fetches a batch if it is empty, and takes a block.
    ///
    /// # Safety
    /// `heap` is this cache's heap.
    pub(crate) unsafe fn refill(self, class: SizeClass, heap: &impl Upstream) -> Option<usize> {
        let (bin, mut ledger) = (&self.bins[class.index()], self.ledger.lock());
        let mut len = bin.settle(&mut ledger.stacks[class.index()]);
        if len == 0 && class.is_small() {
            // SAFETY: the caller's promise.
            unsafe { self.grow(&mut ledger, class, len, heap) };
            let stack = &mut ledger.stacks[class.index()];
            let batch = sizing::batch(class, stack.capacity as usize);
            len = heap.take(class, &mut stack.slots.as_mut_slice()[..batch]);
            let next = stack.slots.as_mut_slice()[..len].iter().rev().take(PREFETCHED_BLOCKS);
            next.for_each(|&block| sys::prefetch_for_write(block));
        }
        let stack = &mut ledger.stacks[class.index()];
        bin.open(stack, len.saturating_sub(1));
        len.checked_sub(1).map(|last| stack.slots.as_mut_slice()[last])
    }

    /// Follows a failed push: makes room, by growing or by returning the older half, and keeps `block`.
    ///
    /// # Safety
    /// As [`Self::push`], and `heap` is this cache's heap.
    pub(crate) unsafe fn spill(self, class: SizeClass, block: usize, heap: &impl Upstream) {
        let (bin, mut ledger) = (&self.bins[class.index()], self.ledger.lock());
        let mut len = bin.settle(&mut ledger.stacks[class.index()]);
        if len >= ledger.stacks[class.index()].capacity as usize {
            // SAFETY: the caller's promise.
            unsafe { self.grow(&mut ledger, class, len, heap) };
        }
        let stack = &mut ledger.stacks[class.index()];
        let capacity = stack.capacity as usize;
        if len >= capacity {
            // SAFETY: the caller's promise.
            len = unsafe { keep_newest(stack, class, len, capacity / 2, heap) };
        }
        if len < capacity {
            stack.slots.as_mut_slice()[len] = block;
            len += 1;
        } else {
            // SAFETY: the caller's promise.
            unsafe { heap.put(class, &[block]) };
        }
        bin.open(stack, len);
    }

    /// Gives a settled bin of `len` blocks more room, if the budgets allow.
    unsafe fn grow(self, ledger: &mut Ledger, class: SizeClass, len: usize, heap: &impl Upstream) {
        let stack = &mut ledger.stacks[class.index()];
        let capacity = sizing::grown(class, stack.capacity as usize);
        let extra = (capacity - stack.capacity as usize) * class.size();
        if !ledger.budget.claim(extra) {
            ledger.refusals = ledger.refusals.wrapping_add(1);
            if ledger.refusals.is_multiple_of(REFUSALS_PER_REBALANCE) {
                // SAFETY: the caller's promise.
                unsafe { self.rebalance(ledger, class, heap) };
            }
        } else if stack.slots.fit(capacity, len, heap.meta()) {
            stack.capacity = capacity as u16;
        } else {
            ledger.budget.give_up(extra);
        }
    }

    /// Takes a quarter of the next other bin's room, so that room follows the program's phases.
    #[cold]
    unsafe fn rebalance(self, ledger: &mut Ledger, needy: SizeClass, heap: &impl Upstream) {
        let turn = (ledger.refusals / REFUSALS_PER_REBALANCE) as usize % SizeClass::COUNT;
        let mut classes = SizeClass::all().skip(turn).chain(SizeClass::all());
        let has_room = |class: SizeClass| ledger.stacks[class.index()].capacity > 0;
        let Some(class) = classes.find(|&class| class != needy && has_room(class)) else { return };
        let capacity = ledger.stacks[class.index()].capacity * 3 / 4;
        ledger.shrink(class, capacity);
        let (bin, stack) = (&self.bins[class.index()], &mut ledger.stacks[class.index()]);
        let len = bin.settle(stack);
        // SAFETY: the caller's promise.
        let len = unsafe { keep_newest(stack, class, len, capacity as usize, heap) };
        stack.slots.fit(capacity as usize, len, heap.meta());
        bin.open(stack, len);
    }
}

/// Returns all but `kept` of a settled bin's `len` blocks to its heap, and says how many remain.
unsafe fn keep_newest(
    stack: &mut Stack,
    class: SizeClass,
    len: usize,
    kept: usize,
    heap: &impl Upstream,
) -> usize {
    let (slots, surplus) = (stack.slots.as_mut_slice(), len.saturating_sub(kept));
    // SAFETY: the blocks are of this heap and class, and leave the bin here.
    unsafe { heap.put(class, &slots[..surplus]) };
    slots.copy_within(surplus..len, 0);
    len - surplus
}
