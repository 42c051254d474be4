//! One thread's free blocks of one class: a stack of addresses, which never touches the blocks.
//!
//! The owner pushes and pops with plain loads and stores, yet another thread can empty the bin
//! while the owner is parked or running. The rules:
//!
//! 1. Only the owner writes `top` and the slots.
//! 2. The [`Stack`] is behind the cache's lock. Whoever holds it may close the bin; only the owner
//!    opens it. The owner's next push or pop on a closed bin fails, and leads it to the lock.
//! 3. A pop lowers `top` and then reads its bound. A thief raises the bound, runs a heavy fence,
//!    and then reads `top`. So one of them sees the other, and no block goes to both.
//! 4. A push that overlaps the closing lands above whatever the thief has seen, and is kept.

use core::num::NonZeroUsize;
use core::ptr::NonNull;

use super::class::SizeClass;
use super::sizing::Miss;
use super::slots::Slots;
use super::watch;
use crate::sys::sync::{self, AtomicUsize, Ordering::*};

const SLOT: usize = size_of::<usize>();
const SHUT: usize = usize::MAX;

/// What the fast paths read. Each field is the address of a slot.
#[repr(C, align(32))]
pub(crate) struct Bin {
    /// The first unused slot.
    top: AtomicUsize,
    /// The bound of a pop: `floor`, or shut while allocations are watched.
    gate: AtomicUsize,
    /// The bound of a push.
    ceiling: AtomicUsize,
    /// The first slot, or shut while the bin is closed.
    floor: AtomicUsize,
}

/// Counts heavy fences, so that a thief can tell whether one has run since a bin was closed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(NonZeroUsize);

impl Epoch {
    pub(super) fn after(fences: usize) -> Self {
        Self(NonZeroUsize::MIN.saturating_add(fences))
    }
}

/// The rest of a bin.
pub(crate) struct Stack {
    pub(super) slots: Slots,
    /// How many blocks the bin may hold; at most the number of slots.
    pub(super) capacity: u16,
    /// How many blocks at the bottom a thief has taken.
    stolen: u16,
    class: SizeClass,
    closed: Option<Epoch>,
    /// Whether frees pass the bin by, because the heap has said that demand is ending.
    pub(super) is_draining: bool,
    /// Whether its last miss was a free's.
    was_full: bool,
}

impl Stack {
    /// An empty one for each class.
    pub(super) const fn for_each_class() -> [Self; SizeClass::COUNT] {
        const EMPTY: Stack = Stack {
            slots: Slots::EMPTY,
            capacity: 0,
            stolen: 0,
            closed: None,
            is_draining: false,
            was_full: false,
            class: SizeClass::from_index(0).unwrap(),
        };
        let (mut stacks, mut at) = ([EMPTY; _], 0);
        while let Some(class) = SizeClass::from_index(at) {
            stacks[at].class = class;
            at += 1;
        }
        stacks
    }

    /// Follows a miss, of a free if the bin `is_full`.
    pub(super) fn note_miss(&mut self, is_full: bool) -> Miss {
        match core::mem::replace(&mut self.was_full, is_full) == is_full {
            true => Miss::Repeated,
            false => Miss::Reversed,
        }
    }

    /// When the bin was closed, if the owner has left it alone since.
    pub(super) fn closed(&self) -> Option<Epoch> {
        self.closed
    }
}

impl Bin {
    pub(super) const fn new() -> Self {
        Self {
            top: AtomicUsize::new(0),
            gate: AtomicUsize::new(SHUT),
            ceiling: AtomicUsize::new(0),
            floor: AtomicUsize::new(SHUT),
        }
    }

    /// While allocations are watched, a block is taken only if `may_pass` says so.
    ///
    /// # Safety
    /// The caller is the owner, or the bin has never been opened.
    #[inline(always)]
    pub(super) unsafe fn pop(&self, may_pass: impl FnOnce() -> bool) -> Option<NonNull<u8>> {
        let top = self.top.load(Relaxed);
        let slot = top.wrapping_sub(SLOT);
        self.top.store(slot, Release);
        sync::light_fence();
        if top <= self.gate.load(Relaxed) {
            core::hint::cold_path();
            if top <= self.floor.load(Relaxed) || !may_pass() {
                self.top.store(top, Release);
                return None;
            }
        }
        // SAFETY: the slot is between floor and top, so it holds a block; by rule 3 it is ours.
        Some(unsafe { (slot as *const NonNull<u8>).read() })
    }

    /// Returns false if the bin is full or closed.
    ///
    /// # Safety
    /// As [`Self::pop`], and the caller gives up `block`, which is of this bin's heap and class.
    #[inline(always)]
    pub(super) unsafe fn push(&self, block: *mut u8) -> bool {
        let top = self.top.load(Relaxed);
        if top >= self.ceiling.load(Relaxed) {
            core::hint::cold_path();
            return false;
        }
        // SAFETY: the slot is below the ceiling; by rule 4 no thief reads it yet.
        unsafe { (top as *mut *mut u8).write(block) };
        self.top.store(top + SLOT, Release);
        true
    }

    /// How many slots are in use, stolen ones included.
    fn height(&self, stack: &Stack) -> usize {
        // A failing pop takes `top` below the first slot for a moment.
        (self.top.load(Acquire).wrapping_sub(stack.slots.address(0)) as isize).max(0) as usize
            / SLOT
    }

    pub(super) fn len(&self, stack: &Stack) -> usize {
        self.height(stack).saturating_sub(stack.stolen as usize)
    }

    /// Begins the owner's slow path: moves the blocks to the first slots, and returns their number.
    pub(super) fn settle(&self, stack: &mut Stack) -> usize {
        let (stolen, height) = (stack.stolen as usize, self.height(stack));
        if stolen > 0 {
            stack.slots.as_mut_slice().copy_within(stolen..height, 0);
        }
        (stack.stolen, stack.closed) = (0, None);
        height - stolen
    }

    /// Ends the owner's slow path, with blocks in the first `len` slots.
    pub(super) fn open(&self, stack: &Stack, len: usize) {
        let floor = stack.slots.address(0);
        let ceiling = stack.slots.address(stack.capacity as usize);
        self.top.store(stack.slots.address(len), Release);
        self.floor.store(floor, Relaxed);
        if (self.gate.load(Relaxed), self.ceiling.load(Relaxed)) != (floor, ceiling) {
            self.gate.store(floor, Relaxed);
            self.ceiling.store(ceiling, Relaxed);
            // Either a new watcher's `divert` comes after these stores, or we see the watcher.
            sync::fence(SeqCst);
            self.divert(stack.class, watch::Watchers::now());
        }
    }

    /// Sends the calls that `watchers` want to see to the slow path. Any thread may, at any time.
    pub(super) fn divert(&self, class: SizeClass, watchers: watch::Watchers) {
        if watchers.any() {
            self.gate.store(SHUT, Relaxed);
        }
        if watchers.has(watch::Watcher::EveryCall) || watch::frees_are_watched(class) {
            self.ceiling.store(0, Relaxed);
        }
    }

    /// Closes the bin, if it is open. `epoch` reads the count of heavy fences.
    pub(super) fn close(&self, stack: &mut Stack, epoch: impl FnOnce() -> Epoch) {
        if stack.closed.is_none() && stack.slots.len() > 0 {
            self.gate.store(SHUT, Relaxed);
            self.floor.store(SHUT, Relaxed);
            self.ceiling.store(0, Relaxed);
            sync::fence(SeqCst);
            stack.closed = Some(epoch());
        }
    }

    /// Moves blocks to `stolen`, and returns how many.
    ///
    /// # Safety
    /// A heavy fence has run since the bin was closed, or the owner cannot be running.
    pub(super) unsafe fn steal(&self, stack: &mut Stack, stolen: &mut [usize]) -> usize {
        let count = self.len(stack).min(stolen.len());
        if count > 0 {
            let first = stack.slots.address(stack.stolen as usize) as *const usize;
            // SAFETY: by rules 3 and 4 the owner neither takes nor writes these slots.
            unsafe { first.copy_to_nonoverlapping(stolen.as_mut_ptr(), count) };
            stack.stolen += count as u16;
        }
        count
    }
}
