//! The list of arenas, oldest first.
//!
//! 1. A member lives in a box of its own, so it stays put when its owner moves or is leaked.
//! 2. A visitor pins a member's record, and calls it without the list's lock.
//! 3. The owner waits until there are no pins, and removes the record before it drops the member.

use core::marker::PhantomData;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;

use allocator_api2::boxed::Box;
use lock_api::MutexGuard;

use super::spares::SparePages;
use super::{Identity, Member, NEXT_SERIAL};
use crate::base::table::{self, Id, Table};
use crate::sys::{ForkPhase, Lock, sync};

/// How long an owner sleeps between looks at the pins. It meets one only during a pass.
const PIN_POLL: Duration = Duration::from_micros(50);

/// Slot 0 closes the list into a ring.
static LIST: Lock<Option<Table<Record>>> = Lock::new(None);
static HAS_HAD_ANY: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default)]
struct Record {
    member: Option<NonNull<dyn Member>>,
    pins: u32,
    /// Its owner is waiting, so it gets no more pins.
    is_leaving: bool,
    older: Id<Self>,
    newer: Id<Self>,
}

// SAFETY: a member is `Sync`, and a record only lends it out.
unsafe impl Send for Record {}

impl table::Record for Record {
    fn chain(&self) -> Id<Self> {
        self.newer
    }

    fn set_chain(&mut self, next: Id<Self>) {
        self.newer = next;
    }
}

/// Owns a member, and keeps it on the list.
pub(crate) struct Listed<T> {
    member: NonNull<T>,
    /// None for a member that serves the heap from the start.
    id: Id<Record>,
    owns: PhantomData<T>,
}

// SAFETY: it is a box, whose contents other threads also share through the list.
unsafe impl<T: Send + Sync> Send for Listed<T> {}
// SAFETY: it gives out only shared references to the member.
unsafe impl<T: Sync> Sync for Listed<T> {}

impl<T: Member> Listed<T> {
    /// `None` if there is no memory for the box or the record.
    pub(crate) fn new(member: T) -> Option<Self> {
        // The model's memory does not outlast one run, as the list's table would have to.
        let is_listed = !member.identity().serves_heap() && !cfg!(nodalloc_loom);
        let member = NonNull::new(Box::into_raw(Box::try_new_in(member, SparePages).ok()?))?;
        let mut listed = Self { member, id: Id::NONE, owns: PhantomData };
        if is_listed {
            let member: NonNull<dyn Member + '_> = member;
            // SAFETY: only the lifetime changes. The box outlives the record (rule 3), and `Member`
            // leaves the source, which is all that can borrow, to callers who know that it is whole.
            let member: NonNull<dyn Member> = unsafe { core::mem::transmute(member) };
            listed.id = add(member)?;
        }
        Some(listed)
    }
}

impl<T> Deref for Listed<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the box lasts until this value is dropped, and is only ever shared.
        unsafe { self.member.as_ref() }
    }
}

impl<T> Drop for Listed<T> {
    fn drop(&mut self) {
        while self.id.is_some() && !try_remove(self.id) {
            sync::sleep(PIN_POLL);
        }
        // SAFETY: `new` made the box, and no visitor can reach it any more (rule 3).
        drop(unsafe { Box::from_raw_in(self.member.as_ptr(), SparePages) });
    }
}

/// Whether the program has ever made an arena or a pool. It takes no lock.
pub(crate) fn has_had_any() -> bool {
    HAS_HAD_ANY.load(Relaxed)
}

fn add(member: NonNull<dyn Member>) -> Option<Id<Record>> {
    HAS_HAD_ANY.store(true, Relaxed);
    let mut list = LIST.lock();
    if list.is_none() {
        *list = Table::new(Record::default());
    }
    let table = list.as_mut()?;
    table.reserve(1)?;
    let older = table[Id::NONE].older;
    let id = table.insert(Record { member: Some(member), older, ..Record::default() });
    (table[older].newer, table[Id::NONE].older) = (id, id);
    Some(id)
}

/// Returns false while the record is pinned.
fn try_remove(id: Id<Record>) -> bool {
    let Some(table) = &mut *LIST.lock() else { return true };
    table[id].is_leaving = true;
    let Record { pins, older, newer, .. } = table[id];
    if pins == 0 {
        (table[older].newer, table[newer].older) = (newer, older);
        table.remove(id);
    }
    pins == 0
}

/// Calls `visitor` for each member that is `wanted`, unless it serves the heap. It stops at those
/// made since the call, which other threads could add for ever.
pub(super) fn visit(wanted: impl Fn(&Identity) -> bool, mut visitor: impl FnMut(&dyn Member)) {
    let Ok(mut table) = MutexGuard::try_map(LIST.lock(), Option::as_mut) else { return };
    let (mut id, end) = (table[Id::NONE].newer, NEXT_SERIAL.load(Relaxed));
    while let Some(member) = table[id].member {
        // SAFETY: the record is on the list, and then pinned, for as long as this is used (rule 3).
        let member = unsafe { member.as_ref() };
        if member.identity().serial >= end {
            return;
        }
        if !table[id].is_leaving && !member.identity().serves_heap() && wanted(member.identity()) {
            table[id].pins += 1;
            drop(table);
            crate::sys::abort_on_panic(|| visitor(member));
            let Ok(again) = MutexGuard::try_map(LIST.lock(), Option::as_mut) else { return };
            table = again;
            // A fork inside the visitor has cleared the pins.
            table[id].pins = table[id].pins.saturating_sub(1);
        }
        id = table[id].newer;
    }
}

/// Takes or releases the lock of the list and of every member. Their holders wait for no other
/// lock, so this comes after the heap's locks and its back ends'.
///
/// # Safety
/// As [`ForkPhase::apply`].
pub(crate) unsafe fn on_fork(phase: ForkPhase) {
    let each_member = || {
        // SAFETY: `around` holds the list's lock, without a guard.
        let Some(table) = (unsafe { &mut *LIST.data_ptr() }) else { return };
        let mut id = table[Id::NONE].newer;
        while let Some(member) = table[id].member {
            // SAFETY: the member is listed, and so alive. The list stays locked across the fork, so
            // this call is paired as the caller's is.
            unsafe { member.as_ref().on_fork(phase) };
            if phase == ForkPhase::Child {
                table[id].pins = 0;
            }
            id = table[id].newer;
        }
    };
    // SAFETY: the caller pairs the phases.
    unsafe { phase.around(&LIST, each_member) }
}
