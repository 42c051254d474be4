//! Finds a table's records by a number in them. Buckets chain through the records themselves, so
//! inserting cannot fail and removing leaves nothing behind.

use allocator_api2::vec::Vec;

use super::{Id, Record, Table};
use crate::sys::Pages;

pub(crate) trait Keyed: Record {
    fn key(&self) -> usize;
}

/// Implements [`Record`] and [`Keyed`], given the fields of the key and the chain.
macro_rules! keyed_by {
    ($record:ty, $($key:ident).+, $chain:ident) => {
        impl $crate::base::table::Record for $record {
            #[inline(always)]
            fn chain(&self) -> $crate::base::table::Id<Self> {
                self.$chain
            }
            #[inline(always)]
            fn set_chain(&mut self, next: $crate::base::table::Id<Self>) {
                self.$chain = next;
            }
        }

        impl $crate::base::table::Keyed for $record {
            #[inline(always)]
            fn key(&self) -> usize {
                self.$($key).+
            }
        }
    };
}

pub(crate) use keyed_by;

pub(crate) struct Index<T> {
    buckets: Vec<Id<T>, Pages>,
    shift: u32,
}

impl<T: Keyed> Index<T> {
    const FIRST_BUCKETS: usize = 1024;
    /// Buckets for each record of the table. Chains longer than one mispredict a branch, so they are kept rare.
    const SPARSENESS: usize = 4;

    pub(crate) fn new() -> Option<Self> {
        Self::with_buckets(Self::FIRST_BUCKETS)
    }

    fn with_buckets(count: usize) -> Option<Self> {
        let mut buckets = Vec::new_in(Pages);
        buckets.try_reserve_exact(count).ok()?;
        buckets.resize(count, Id::NONE);
        Some(Self { buckets, shift: u64::BITS - count.ilog2() })
    }

    #[inline(always)]
    fn bucket(&self, key: usize) -> usize {
        // Folding first keeps keys with a large power-of-two stride from clustering.
        let folded = key ^ key >> 13;
        ((folded as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, table: &mut Table<T>, id: Id<T>) {
        self.link(table, id);
        if id.0 as usize * Self::SPARSENESS > self.buckets.len() {
            self.grow(table);
        }
    }

    #[inline(always)]
    fn link(&mut self, table: &mut Table<T>, id: Id<T>) {
        let bucket = self.bucket(table[id].key());
        table[id].set_chain(core::mem::replace(&mut self.buckets[bucket], id));
    }

    /// Without memory for more buckets, the chains just get longer.
    #[cold]
    fn grow(&mut self, table: &mut Table<T>) {
        let Some(larger) = Self::with_buckets(self.buckets.len() * 2) else { return };
        for mut id in core::mem::replace(self, larger).buckets {
            while id.is_some() {
                let next = table[id].chain();
                self.link(table, id);
                id = next;
            }
        }
    }

    /// The record with `key`.
    #[inline(always)]
    pub(crate) fn find(&self, table: &Table<T>, key: usize) -> Option<Id<T>> {
        let mut id = self.buckets[self.bucket(key)].get()?;
        while table[id].key() != key {
            id = table[id].chain().get()?;
        }
        Some(id)
    }

    /// Takes the record with `key` out of the index.
    #[inline(always)]
    pub(crate) fn remove(&mut self, table: &mut Table<T>, key: usize) -> Option<Id<T>> {
        let bucket = self.bucket(key);
        let mut id = self.buckets[bucket].get()?;
        if table[id].key() == key {
            self.buckets[bucket] = table[id].chain();
        } else {
            let mut before;
            loop {
                (before, id) = (id, table[id].chain().get()?);
                if table[id].key() == key {
                    break;
                }
            }
            let after = table[id].chain();
            table[before].set_chain(after);
        }
        Some(id)
    }

    /// Every record, in no order.
    pub(crate) fn iter<'a>(&'a self, table: &'a Table<T>) -> impl Iterator<Item = (Id<T>, &'a T)> {
        self.buckets.iter().flat_map(|&first| table.walk(first, T::chain))
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(self.buckets.as_slice())
    }
}
