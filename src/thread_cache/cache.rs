//! One thread's bins for one heap, and the owner's paths through them.

use core::marker::PhantomData;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};

use super::bin::{Bin, Stack};
use super::class::SizeClass;
use super::countdown::Countdown;
use super::metadata::MetadataArena;
use super::sizing::{self, Miss, Share};
use crate::sys::{self, Lock, WINDOW_SHIFT, sync};

pub(super) static RECORDS: MetadataArena = MetadataArena::new();
pub(super) static ARRAYS: MetadataArena = MetadataArena::new();

/// A heap's number. Real heaps count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct HeapId(pub u16);

impl HeapId {
    pub(crate) const NONE: Self = Self(u16::MAX);
    /// The system allocator. Its caches hold no blocks, only a countdown and credit.
    pub(crate) const SYSTEM: Self = Self(u16::MAX - 1);
}

/// What a heap says of a class when it gets blocks back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Demand {
    Steady,
    /// The program is freeing its last blocks, and each one that is cached would keep a slab.
    Ending,
}

/// The heap behind a cache.
pub(crate) trait Upstream {
    /// Fills the start of `blocks` with small blocks, the best last, and returns how many.
    fn allocate_batch(&self, class: SizeClass, blocks: &mut [usize]) -> usize;

    /// # Safety
    /// The caller gives up `blocks`, which are of this heap and class.
    unsafe fn deallocate_batch(&self, class: SizeClass, blocks: &[usize]) -> Demand;

    /// How much the process can afford to have in all caches, for threads that are in loops.
    fn affordable_caches(&self) -> usize;
}

const NO_WINDOW: usize = usize::MAX;
/// Their owner's first writes would miss one after another. Further on, the processor sees the stride.
const PREFETCHED_BLOCKS: usize = 32;
/// A bin that is refused room this often takes some from another.
const REFUSALS_PER_REBALANCE: u32 = 16;

/// A cache belongs to one heap for good, and to one thread at a time.
#[repr(C, align(64))]
pub(crate) struct ThreadCache {
    pub(super) bins: [Bin; SizeClass::COUNT],
    /// An address window in which every block is this heap's.
    window: sync::AtomicUsize,
    pub(crate) lookup_hint: LookupHint,
    pub(crate) heap: HeapId,
    /// Whether a placement made this the thread's current cache, rather than the thread's node.
    pub(crate) placed: AtomicBool,
    pub(crate) countdown: Countdown,
    /// Over the system allocator, bytes that are charged and that the owner has yet to use.
    pub(crate) credit: AtomicUsize,
    /// Blocks that owners on other nodes have freed into this cache.
    pub(crate) remote_frees: AtomicU64,
    /// The next in the ring of the owner's caches, or null without an owner.
    pub(super) sibling: sync::AtomicPtr<ThreadCache>,
    /// The cache in that ring that was last asked for by heap, or null.
    pub(super) recent: sync::AtomicPtr<ThreadCache>,
    /// Where it is in the list of all caches.
    pub(super) position: AtomicUsize,
    /// Whether a fork has left `stacks` locked by a thread that does not exist.
    pub(super) is_lost: AtomicBool,
    /// The owner may hold this across calls to a back end, so others only ever try it.
    pub(super) stacks: Lock<Stacks>,
}

/// The leaf of the page map that a cache's owner last had a block from. Only the owner writes it.
pub(crate) struct LookupHint {
    pub(crate) number: AtomicUsize,
    pub(crate) address: AtomicUsize,
}

/// What a cache's lock protects.
pub(super) struct Stacks {
    pub(super) of: [Stack; SizeClass::COUNT],
    pub(super) share: Share,
    refusals: u32,
}

impl ThreadCache {
    pub(super) const fn new(heap: HeapId) -> Self {
        Self {
            bins: [const { Bin::new() }; SizeClass::COUNT],
            window: sync::AtomicUsize::new(NO_WINDOW),
            lookup_hint: LookupHint {
                number: AtomicUsize::new(usize::MAX),
                address: AtomicUsize::new(0),
            },
            heap,
            placed: AtomicBool::new(false),
            countdown: Countdown::new(),
            credit: AtomicUsize::new(0),
            remote_frees: AtomicU64::new(0),
            sibling: sync::AtomicPtr::new(ptr::null_mut()),
            recent: sync::AtomicPtr::new(ptr::null_mut()),
            position: AtomicUsize::new(0),
            is_lost: AtomicBool::new(false),
            stacks: Lock::new(Stacks {
                of: Stack::for_each_class(),
                share: Share::EMPTY,
                refusals: 0,
            }),
        }
    }

    /// The size of all caches' records and arrays.
    pub(crate) fn metadata() -> usize {
        RECORDS.size() + ARRAYS.size()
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

impl Stacks {
    /// Lowers a bin's capacity. The bin may hold more than that until its next slow path.
    pub(super) fn shrink(&mut self, class: SizeClass, capacity: u16) {
        let stack = &mut self.of[class.index()];
        self.share.give_up(sizing::cost(class, (stack.capacity - capacity).into()));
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
        // SAFETY: we are the owner.
        unsafe { self.bins[class.index()].pop(|| self.countdown.count(size)) }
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
        // SAFETY: we are the owner, and the caller gives up a block that belongs in this bin.
        unsafe { self.bins[class.index()].push(block) }
    }

    /// Whether `block` lies in the bin of `class`.
    pub(crate) fn holds(self, class: SizeClass, block: usize) -> bool {
        let (bin, stack) = (&self.bins[class.index()], &mut self.stacks.lock().of[class.index()]);
        let len = bin.settle(stack);
        bin.open(stack, len);
        stack.slots.as_mut_slice()[..len].contains(&block)
    }

    /// Follows a failed pop: reopens the bin, fetches a batch if it is empty, and takes a block.
    ///
    /// # Safety
    /// `heap` is this cache's heap.
    pub(crate) unsafe fn refill(self, class: SizeClass, heap: &impl Upstream) -> Option<usize> {
        let (bin, mut stacks) = (&self.bins[class.index()], self.stacks.lock());
        let mut len = bin.settle(&mut stacks.of[class.index()]);
        let miss = (len == 0).then(|| stacks.of[class.index()].note_miss(false));
        if let Some(miss) = miss.filter(|_| class.is_small()) {
            // SAFETY: `heap` is this cache's.
            unsafe { self.grow(&mut stacks, class, (len, miss), heap) };
            let stack = &mut stacks.of[class.index()];
            let batch = sizing::batch(class, stack.capacity as usize);
            len = heap.allocate_batch(class, &mut stack.slots.as_mut_slice()[..batch]);
            let next = stack.slots.as_mut_slice()[..len].iter().rev().take(PREFETCHED_BLOCKS);
            next.for_each(|&block| sys::prefetch_for_write(block));
        }
        let stack = &mut stacks.of[class.index()];
        bin.open(stack, len.saturating_sub(1));
        len.checked_sub(1).map(|last| stack.slots.as_mut_slice()[last])
    }

    /// Follows a failed push: makes room, by growing or by returning the older half, and keeps `block`.
    ///
    /// # Safety
    /// As [`Self::push`], and `heap` is this cache's heap.
    pub(crate) unsafe fn flush(self, class: SizeClass, block: usize, heap: &impl Upstream) {
        let (bin, mut stacks) = (&self.bins[class.index()], self.stacks.lock());
        let mut len = bin.settle(&mut stacks.of[class.index()]);
        let capacity = |stacks: &Stacks| stacks.of[class.index()].capacity as usize;
        // SAFETY: `heap` is this cache's, and the bin's blocks and `block` are of it and of `class`.
        unsafe {
            if len >= capacity(&stacks) && !stacks.of[class.index()].is_draining {
                let miss = stacks.of[class.index()].note_miss(true);
                self.grow(&mut stacks, class, (len, miss), heap);
            }
            if len > 0 && len >= capacity(&stacks) {
                let kept = capacity(&stacks) / 2;
                len = keep_newest(&mut stacks, class, (len, kept), heap);
            }
            let stack = &mut stacks.of[class.index()];
            if len < stack.capacity as usize {
                stack.slots.as_mut_slice()[len] = block;
                len += 1;
            } else {
                stack.is_draining = heap.deallocate_batch(class, &[block]) == Demand::Ending;
            }
            bin.open(stack, len);
        }
    }

    /// Returns all its blocks. The bins keep their room.
    ///
    /// # Safety
    /// `heap` is this cache's heap.
    pub(crate) unsafe fn empty(self, heap: &impl Upstream) {
        let stacks = &mut *self.stacks.lock();
        for (class, bin) in SizeClass::all().zip(&self.bins) {
            if bin.len(&stacks.of[class.index()]) > 0 {
                let len = bin.settle(&mut stacks.of[class.index()]);
                // SAFETY: `heap` is this cache's, and the bin is settled.
                let len = unsafe { keep_newest(stacks, class, (len, 0), heap) };
                bin.open(&stacks.of[class.index()], len);
            }
        }
    }

    /// Gives a settled bin of `len` blocks more room, if the budget allows.
    ///
    /// # Safety
    /// `heap` is this cache's heap.
    unsafe fn grow(
        self,
        stacks: &mut Stacks,
        class: SizeClass,
        (len, miss): (usize, Miss),
        heap: &impl Upstream,
    ) {
        let stack = &mut stacks.of[class.index()];
        let mut capacity = sizing::grown(class, stack.capacity as usize, miss);
        if capacity > stack.slots.len() && !sizing::may_have_array(capacity, ARRAYS.size()) {
            capacity = stack.slots.len().max(stack.capacity as usize);
        }
        let extra = sizing::cost(class, capacity - stack.capacity as usize);
        stack.is_draining = false;
        if !stacks.share.claim(extra, miss, || heap.affordable_caches()) {
            stacks.refusals = stacks.refusals.wrapping_add(1);
            if stacks.refusals.is_multiple_of(REFUSALS_PER_REBALANCE) {
                // SAFETY: `heap` is this cache's.
                unsafe { self.rebalance(stacks, class, heap) };
            }
        } else if stack.slots.fit(capacity, len, &ARRAYS) {
            stack.capacity = capacity as u16;
        } else {
            stacks.share.give_up(extra);
        }
    }

    /// Takes a quarter of the next other bin's room, so that room follows the program's phases.
    ///
    /// # Safety
    /// `heap` is this cache's heap.
    #[cold]
    unsafe fn rebalance(self, stacks: &mut Stacks, needy: SizeClass, heap: &impl Upstream) {
        let turn = (stacks.refusals / REFUSALS_PER_REBALANCE) as usize % SizeClass::COUNT;
        let mut classes = SizeClass::all().skip(turn).chain(SizeClass::all());
        let has_room = |class: SizeClass| stacks.of[class.index()].capacity > 0;
        let Some(class) = classes.find(|&class| class != needy && has_room(class)) else { return };
        let capacity = stacks.of[class.index()].capacity * 3 / 4;
        stacks.shrink(class, capacity);
        let bin = &self.bins[class.index()];
        let len = bin.settle(&mut stacks.of[class.index()]);
        // SAFETY: `heap` is this cache's, and the bin is settled.
        let len = unsafe { keep_newest(stacks, class, (len, capacity.into()), heap) };
        let stack = &mut stacks.of[class.index()];
        stack.slots.fit(capacity as usize, len, &ARRAYS);
        bin.open(stack, len);
    }
}

/// Returns all but `kept` of a settled bin's `len` blocks, and says how many remain. Where demand
/// is ending none does, and the bin loses its room.
///
/// # Safety
/// `heap` is the bin's heap.
unsafe fn keep_newest(
    stacks: &mut Stacks,
    class: SizeClass,
    (len, kept): (usize, usize),
    heap: &impl Upstream,
) -> usize {
    let stack = &mut stacks.of[class.index()];
    let (slots, surplus) = (stack.slots.as_mut_slice(), len.saturating_sub(kept));
    // SAFETY: the blocks are of this heap and class, and leave the bin here.
    let give_back = |blocks: &[usize]| unsafe { heap.deallocate_batch(class, blocks) };
    if surplus > 0 && give_back(&slots[..surplus]) == Demand::Ending {
        give_back(&slots[surplus..len]);
        stacks.shrink(class, 0);
        return 0;
    }
    slots.copy_within(surplus..len, 0);
    len - surplus
}
