//! A pool's records: every buffer by address, and the idle ones by size and by age.
//!
//! 1. A buffer stays in the index from the source until it goes back, so a hit and a put change no
//!    hash table, and a second put is told from a foreign one.
//! 2. An idle buffer is on its shelf's list and on the list by age, newest first in both. The newest
//!    on a shelf is known from the shelf, so its link to a newer one is left stale.
//! 3. A shelf lasts as long as it has a buffer, idle or not, so a put needs no memory.

#![forbid(unsafe_code)]

use crate::base::table::{Id, Index, Table, keyed_by};
use crate::toolkit::error::Misuse;
use crate::toolkit::supplier::Acquired;

pub(super) type BufferId = Id<Buffer>;

#[derive(Clone, Copy, Default)]
struct Links {
    newer: BufferId,
    older: BufferId,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Buffer {
    pub region: Acquired,
    /// For an idle buffer, the number of the put that made it so. For a live one, 0.
    pub idle_since: u64,
    chain: BufferId,
    shelf: Id<Shelf>,
    on_shelf: Links,
    by_age: Links,
}

/// The buffers of one size.
#[derive(Clone, Copy, Default)]
struct Shelf {
    size: usize,
    buffers: u32,
    newest: BufferId,
    chain: Id<Shelf>,
}

keyed_by!(Buffer, region.address, chain);
keyed_by!(Shelf, size, chain);

/// How many buffers of the right size are tried for one with the right alignment.
const PROBES: usize = 16;

#[repr(C)]
pub(super) struct Shelves {
    /// Slot 0 closes the list by age into a ring: older than it is the newest.
    buffers: Table<Buffer>,
    by_address: Index<Buffer>,
    shelves: Table<Shelf>,
    by_size: Index<Shelf>,
    /// The buffer of the last hit. It is often the next to come back, and then needs no search.
    latest: BufferId,
    pub idle_buffers: usize,
    /// The size of all buffers, idle or not. It keeps the other two apart: side by side they are
    /// read as one vector, which must wait for the separate stores before it.
    pub bytes: usize,
    pub idle_bytes: usize,
}

impl Shelves {
    pub(super) fn new() -> Option<Self> {
        // No address is live in slot 0.
        let region = Acquired { address: usize::MAX, ..Acquired::default() };
        Some(Self {
            buffers: Table::new(Buffer { region, idle_since: 1, ..Buffer::default() })?,
            by_address: Index::new()?,
            shelves: Table::new(Shelf::default())?,
            by_size: Index::new()?,
            latest: BufferId::NONE,
            idle_buffers: 0,
            idle_bytes: 0,
            bytes: 0,
        })
    }

    /// Makes the newest idle buffer of this size and alignment live, and returns its address.
    #[inline(always)]
    pub(super) fn take(&mut self, size: usize, align: usize) -> Option<usize> {
        let shelf = self.by_size.find(&self.shelves, size)?;
        let shelf = &mut self.shelves[shelf];
        let id = shelf.newest.get()?;
        let Buffer { region, on_shelf, .. } = self.buffers[id];
        if region.address & (align - 1) != 0 {
            return self.take_aligned(id, align);
        }
        shelf.newest = on_shelf.older;
        self.latest = id;
        self.revive(id);
        Some(region.address)
    }

    #[cold]
    fn take_aligned(&mut self, first: BufferId, align: usize) -> Option<usize> {
        let aligned = |(_, buffer): &(_, &Buffer)| buffer.region.address.is_multiple_of(align);
        let (id, _) =
            self.buffers.walk(first, |it| it.on_shelf.older).take(PROBES).find(aligned)?;
        self.unshelve(id);
        Some(self.buffers[id].region.address)
    }

    fn unshelve(&mut self, id: BufferId) {
        let Buffer { shelf, on_shelf, .. } = self.buffers[id];
        if self.shelves[shelf].newest == id {
            self.shelves[shelf].newest = on_shelf.older;
        } else {
            self.buffers[on_shelf.newer].on_shelf.older = on_shelf.older;
            self.buffers[on_shelf.older].on_shelf.newer = on_shelf.newer;
        }
        self.revive(id);
    }

    /// Makes a buffer live that has just left its shelf.
    #[inline(always)]
    fn revive(&mut self, id: BufferId) {
        let buffer = &mut self.buffers[id];
        let (size, Links { newer, older }) = (buffer.region.size, buffer.by_age);
        buffer.idle_since = 0;
        self.buffers[newer].by_age.older = older;
        self.buffers[older].by_age.newer = newer;
        self.idle_buffers -= 1;
        self.idle_bytes -= size;
    }

    /// The live buffer at `address`.
    #[inline(always)]
    pub(super) fn live(&self, address: usize) -> Result<(BufferId, usize), Misuse> {
        let is_latest = self.buffers[self.latest].region.address == address;
        let id = if is_latest {
            Some(self.latest)
        } else {
            self.by_address.find(&self.buffers, address)
        };
        match id.map(|id| (id, &self.buffers[id])) {
            Some((id, buffer)) if buffer.idle_since == 0 => Ok((id, buffer.region.size)),
            _ => Err(self.misuse(address)),
        }
    }

    #[cold]
    fn misuse(&self, address: usize) -> Misuse {
        match self.all().find(|buffer| buffer.region.range().contains(&address)) {
            Some(buffer) if buffer.idle_since == 0 => Misuse::Interior(address),
            Some(_) => Misuse::DoubleFree(address),
            None => Misuse::Foreign(address),
        }
    }

    /// Makes a live buffer idle, as put number `put`.
    #[inline(always)]
    pub(super) fn shelve(&mut self, id: BufferId, put: u64) {
        let Buffer { region, shelf, .. } = self.buffers[id];
        let same_size = core::mem::replace(&mut self.shelves[shelf].newest, id);
        let any_size = core::mem::replace(&mut self.buffers[BufferId::NONE].by_age.older, id);
        self.buffers[same_size].on_shelf.newer = id;
        self.buffers[any_size].by_age.newer = id;
        let buffer = &mut self.buffers[id];
        buffer.on_shelf.older = same_size;
        buffer.by_age = Links { newer: BufferId::NONE, older: any_size };
        buffer.idle_since = put;
        self.idle_buffers += 1;
        self.idle_bytes += region.size;
    }

    pub(super) fn knows(&self, address: usize) -> bool {
        self.by_address.find(&self.buffers, address).is_some()
    }

    /// Records a new, live buffer.
    pub(super) fn add(&mut self, region: Acquired) -> Option<()> {
        self.buffers.reserve(1)?;
        self.shelves.reserve(1)?;
        let shelf = self.by_size.find(&self.shelves, region.size).unwrap_or_else(|| {
            let shelf = self.shelves.insert(Shelf { size: region.size, ..Shelf::default() });
            self.by_size.insert(&mut self.shelves, shelf);
            shelf
        });
        self.shelves[shelf].buffers += 1;
        let id = self.buffers.insert(Buffer { region, shelf, ..Buffer::default() });
        self.by_address.insert(&mut self.buffers, id);
        self.bytes += region.size;
        Some(())
    }

    /// Forgets a buffer, live or idle.
    pub(super) fn remove(&mut self, id: BufferId) -> Acquired {
        let Buffer { region, shelf, idle_since, .. } = self.buffers[id];
        if idle_since != 0 {
            self.unshelve(id);
        }
        self.by_address.remove(&mut self.buffers, region.address);
        self.buffers.remove(id);
        self.latest = BufferId::NONE;
        self.shelves[shelf].buffers -= 1;
        if self.shelves[shelf].buffers == 0 {
            self.by_size.remove(&mut self.shelves, region.size);
            self.shelves.remove(shelf);
        }
        self.bytes -= region.size;
        region
    }

    /// The idle buffers, oldest first.
    pub(super) fn idle(&self) -> impl Iterator<Item = (BufferId, &Buffer)> {
        let newer = |buffer: &Buffer| buffer.by_age.newer;
        self.buffers.walk(newer(&self.buffers[BufferId::NONE]), newer)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Buffer> {
        self.by_address.iter(&self.buffers).map(|(_, buffer)| buffer)
    }

    pub(super) fn metadata(&self) -> usize {
        self.buffers.bytes() + self.by_address.bytes() + self.shelves.bytes() + self.by_size.bytes()
    }

    /// Panics unless every rule holds.
    pub(super) fn check_invariants(&self) {
        fn totals<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> (usize, usize) {
            buffers.fold((0, 0), |(count, bytes), buffer| (count + 1, bytes + buffer.region.size))
        }
        let idle = (self.idle_buffers, self.idle_bytes);
        assert_eq!(totals(self.all()), (self.buffers.len(), self.bytes));
        assert_eq!(totals(self.all().filter(|buffer| buffer.idle_since != 0)), idle);
        assert_eq!(totals(self.idle().map(|(_, buffer)| buffer)), idle);
        assert!(self.idle().is_sorted_by_key(|(_, buffer)| buffer.idle_since));
        let shelves = || self.by_size.iter(&self.shelves).map(|(_, shelf)| shelf);
        let shelved = shelves().flat_map(|shelf| {
            let buffers = self.buffers.walk(shelf.newest, |buffer| buffer.on_shelf.older);
            buffers.map(|(_, it)| it).inspect(|it| assert_eq!(it.region.size, shelf.size))
        });
        assert_eq!(totals(shelved), idle);
        assert_eq!(shelves().filter(|shelf| shelf.buffers > 0).count(), self.shelves.len());
        assert_eq!(
            shelves().map(|shelf| shelf.buffers as usize).sum::<usize>(),
            self.buffers.len()
        );
    }
}
