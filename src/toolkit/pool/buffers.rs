//! A pool's records: every buffer by address, and the idle ones by size and by age.
//!
//! 1. A buffer stays in the index from the source until it goes back, so a hit and a put change no
//!    hash table, and a second put is told from a foreign one.
//! 2. An idle buffer is on the free list for its size and on the list by age, newest first in both. The newest
//!    on a free list is known from the list, so its link to a newer one is left stale.
//! 3. A free list lasts as long as it has a buffer, idle or not, so a put needs no memory.

use crate::base::table::{Id, Index, Table, keyed_by};
use crate::toolkit::arenas::Spares;
use crate::toolkit::checked_source::Region;
use crate::toolkit::error::Misuse;

pub(super) type BufferId = Id<Buffer>;

#[derive(Clone, Copy, Default)]
struct Links {
    newer: BufferId,
    older: BufferId,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Buffer {
    pub region: Region,
    /// For an idle buffer, the number of the put that made it so. For a live one, 0.
    pub idle_since: u64,
    chain: BufferId,
    list: Id<FreeList>,
    by_size: Links,
    by_age: Links,
}

/// The buffers of one size.
#[derive(Clone, Copy, Default)]
struct FreeList {
    size: usize,
    buffers: u32,
    newest: BufferId,
    chain: Id<FreeList>,
}

keyed_by!(Buffer, region.address, chain);
keyed_by!(FreeList, size, chain);

/// How many buffers of the right size are tried for one with the right alignment.
const PROBES: usize = 16;

static SPARE_TABLES: Spares<Buffers> = Spares::new();

#[repr(C)]
pub(super) struct Buffers {
    /// Slot 0 closes the list by age into a ring: older than it is the newest.
    buffers: Table<Buffer>,
    by_address: Index<Buffer>,
    lists: Table<FreeList>,
    by_size: Index<FreeList>,
    /// The buffer of the last hit. It is often the next to come back, and then needs no search.
    latest: BufferId,
    pub idle_buffers: usize,
    /// The size of all buffers, idle or not. It keeps the other two apart: side by side they are
    /// read as one vector, which must wait for the separate stores before it.
    pub bytes: usize,
    pub idle_bytes: usize,
}

impl Buffers {
    pub(super) fn new() -> Option<Self> {
        SPARE_TABLES.take().or_else(Self::with_new_tables)
    }

    /// Empties the tables and leaves them to another pool, unless they have grown large.
    pub(super) fn recycle(mut self) {
        if self.metadata() <= Spares::<Self>::LARGEST {
            while let Some(id) = self.any() {
                self.remove(id);
            }
            SPARE_TABLES.put(self);
        }
    }

    fn any(&self) -> Option<BufferId> {
        let idle = self.idle().next();
        idle.or_else(|| (self.bytes > 0).then(|| self.by_address.iter(&self.buffers).next())?)
            .map(|(id, _)| id)
    }

    fn with_new_tables() -> Option<Self> {
        // No address is live in slot 0.
        let region = Region { address: usize::MAX, ..Region::default() };
        Some(Self {
            buffers: Table::new(Buffer { region, idle_since: 1, ..Buffer::default() })?,
            by_address: Index::new()?,
            lists: Table::new(FreeList::default())?,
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
        let list = self.by_size.find(&self.lists, size)?;
        let list = &mut self.lists[list];
        let id = list.newest.get()?;
        let Buffer { region, by_size, .. } = self.buffers[id];
        if region.address & (align - 1) != 0 {
            return self.take_aligned(id, align);
        }
        list.newest = by_size.older;
        self.latest = id;
        self.revive(id);
        Some(region.address)
    }

    #[cold]
    fn take_aligned(&mut self, first: BufferId, align: usize) -> Option<usize> {
        let aligned = |(_, buffer): &(_, &Buffer)| buffer.region.address.is_multiple_of(align);
        let (id, _) = self.buffers.walk(first, |it| it.by_size.older).take(PROBES).find(aligned)?;
        self.unlist(id);
        Some(self.buffers[id].region.address)
    }

    fn unlist(&mut self, id: BufferId) {
        let Buffer { list, by_size, .. } = self.buffers[id];
        if self.lists[list].newest == id {
            self.lists[list].newest = by_size.older;
        } else {
            self.buffers[by_size.newer].by_size.older = by_size.older;
            self.buffers[by_size.older].by_size.newer = by_size.newer;
        }
        self.revive(id);
    }

    /// Makes a buffer live that has just left its free list.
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
    pub(super) fn make_idle(&mut self, id: BufferId, put: u64) {
        let Buffer { region, list, .. } = self.buffers[id];
        let same_size = core::mem::replace(&mut self.lists[list].newest, id);
        let any_size = core::mem::replace(&mut self.buffers[BufferId::NONE].by_age.older, id);
        self.buffers[same_size].by_size.newer = id;
        self.buffers[any_size].by_age.newer = id;
        let buffer = &mut self.buffers[id];
        buffer.by_size.older = same_size;
        buffer.by_age = Links { newer: BufferId::NONE, older: any_size };
        buffer.idle_since = put;
        self.idle_buffers += 1;
        self.idle_bytes += region.size;
    }

    pub(super) fn knows(&self, address: usize) -> bool {
        self.by_address.find(&self.buffers, address).is_some()
    }

    /// Records a new, live buffer.
    pub(super) fn add(&mut self, region: Region) -> Option<()> {
        self.buffers.reserve(1)?;
        self.lists.reserve(1)?;
        let list = self.by_size.find(&self.lists, region.size).unwrap_or_else(|| {
            let list = self.lists.insert(FreeList { size: region.size, ..FreeList::default() });
            self.by_size.insert(&mut self.lists, list);
            list
        });
        self.lists[list].buffers += 1;
        let id = self.buffers.insert(Buffer { region, list, ..Buffer::default() });
        self.by_address.insert(&mut self.buffers, id);
        self.bytes += region.size;
        Some(())
    }

    /// Forgets a buffer, live or idle.
    pub(super) fn remove(&mut self, id: BufferId) -> Region {
        let Buffer { region, list, idle_since, .. } = self.buffers[id];
        if idle_since != 0 {
            self.unlist(id);
        }
        self.by_address.remove(&mut self.buffers, region.address);
        self.buffers.remove(id);
        self.latest = BufferId::NONE;
        self.lists[list].buffers -= 1;
        if self.lists[list].buffers == 0 {
            self.by_size.remove(&mut self.lists, region.size);
            self.lists.remove(list);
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
        self.buffers.bytes() + self.by_address.bytes() + self.lists.bytes() + self.by_size.bytes()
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
        let lists = || self.by_size.iter(&self.lists).map(|(_, list)| list);
        let listed = lists().flat_map(|list| {
            let buffers = self.buffers.walk(list.newest, |buffer| buffer.by_size.older);
            buffers.map(|(_, it)| it).inspect(|it| assert_eq!(it.region.size, list.size))
        });
        assert_eq!(totals(listed), idle);
        assert_eq!(lists().filter(|list| list.buffers > 0).count(), self.lists.len());
        assert_eq!(lists().map(|list| list.buffers as usize).sum::<usize>(), self.buffers.len());
    }
}
