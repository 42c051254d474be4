//! Records that link to each other by number, outside the memory that they describe.
//!
//! Tables come straight from the kernel and never call an allocator. Room is reserved before an
//! operation starts, so that none fails half-way, and removing needs no room at all.
//!
//! Indexing checks no bounds, which is worth a tenth of an arena's time. That holds because only
//! `insert` makes a number, a table never shrinks, and each owner has one table of a type for life.
//! A number that comes from outside the crate goes through [`Table::get`].

mod index;

use core::marker::PhantomData;
use core::ops;

use allocator_api2::vec::Vec;
pub(crate) use index::{Index, Keyed, keyed_by};

use crate::sys::Pages;

/// The number of a record of type `T`.
pub(crate) struct Id<T>(u32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    /// No record. It can still be indexed: slot 0 absorbs writes to the end of a list.
    pub(crate) const NONE: Self = Self(0, PhantomData);

    #[inline(always)]
    pub(crate) fn is_some(self) -> bool {
        self.0 != 0
    }

    #[inline(always)]
    pub(crate) fn get(self) -> Option<Self> {
        self.is_some().then_some(self)
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Default for Id<T> {
    fn default() -> Self {
        Self::NONE
    }
}

impl<T> core::fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "#{}", self.0)
    }
}

/// A record with a link that its table uses while it is vacant, and an [`Index`] while it is in one.
pub(crate) trait Record: Copy + Default {
    fn chain(&self) -> Id<Self>;
    fn set_chain(&mut self, next: Id<Self>);
}

pub(crate) struct Table<T> {
    records: Vec<T, Pages>,
    vacant: Id<T>,
}

impl<T: Record> Table<T> {
    /// Enough for a short process.
    const FIRST_RECORDS: usize = 48;
    /// Pages that are not touched cost nothing, so the next step can be generous.
    const SECOND_BYTES: usize = 256 << 10;

    /// A table with `none` in slot 0.
    pub(crate) fn new(none: T) -> Option<Self> {
        let mut table = Self { records: Vec::new_in(Pages), vacant: Id::NONE };
        table.grow()?;
        table.insert(none);
        Some(table)
    }

    /// Whether one record can be inserted without a look at the capacity.
    #[inline(always)]
    pub(crate) fn has_vacancy(&self) -> bool {
        self.vacant.is_some()
    }

    /// Makes room for a few records.
    #[inline]
    pub(crate) fn reserve(&mut self, records: usize) -> Option<()> {
        if self.records.capacity() - self.records.len() >= records { Some(()) } else { self.grow() }
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let before = self.records.capacity();
        let wanted = match before {
            0 => Self::FIRST_RECORDS,
            _ => (before * 2).max(Self::SECOND_BYTES / size_of::<T>()),
        };
        u32::try_from(wanted).ok()?;
        self.records.try_reserve_exact(wanted - self.records.len()).ok()
    }

    /// Adds a record, for which room has been reserved.
    #[inline(always)]
    pub(crate) fn insert(&mut self, record: T) -> Id<T> {
        if !self.vacant.is_some() {
            self.append();
        }
        let id = self.vacant;
        self.vacant = core::mem::replace(&mut self[id], record).chain();
        id
    }

    #[cold]
    fn append(&mut self) {
        self.vacant = Id(self.records.len() as u32, PhantomData);
        self.records.push(T::default());
    }

    #[inline(always)]
    pub(crate) fn remove(&mut self, id: Id<T>) {
        let next = core::mem::replace(&mut self.vacant, id);
        self[id].set_chain(next);
    }

    /// The record with a number that may be from another table.
    #[inline(always)]
    pub(crate) fn get(&self, id: Id<T>) -> Option<&T> {
        self.records.get(id.0 as usize)
    }

    /// The number of records, without slot 0.
    pub(crate) fn len(&self) -> usize {
        self.records.len() - self.walk(self.vacant, T::chain).count() - 1
    }

    /// The bytes that have been touched.
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(self.records.as_slice())
    }

    /// The records from `first` on, following `next`.
    pub(crate) fn walk(
        &self,
        first: Id<T>,
        next: impl Fn(&T) -> Id<T>,
    ) -> impl Iterator<Item = (Id<T>, &T)> {
        core::iter::successors(first.get(), move |&id| next(&self[id]).get())
            .map(|id| (id, &self[id]))
    }
}

impl<T> ops::Index<Id<T>> for Table<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id<T>) -> &T {
        debug_assert!((id.0 as usize) < self.records.len());
        // SAFETY: see the module's header.
        unsafe { self.records.get_unchecked(id.0 as usize) }
    }
}

impl<T> ops::IndexMut<Id<T>> for Table<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<T>) -> &mut T {
        debug_assert!((id.0 as usize) < self.records.len());
        // SAFETY: see the module's header.
        unsafe { self.records.get_unchecked_mut(id.0 as usize) }
    }
}
