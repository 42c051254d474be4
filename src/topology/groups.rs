//! Dividing a node's CPUs into groups that can share an allocator's state cheaply.

use allocator_api2::vec::Vec;

use super::machine::table;
use super::sysfs::Sysfs;
use crate::sys::Pages;

/// Some CPUs of one node, from [`Topology::cpu_group`](super::Topology::cpu_group).
///
/// In a node of up to 64 CPUs each is a group of its own. In a larger one, the hyperthreads of a core
/// share a group, and then neighbouring cores do. A group stays within one last-level cache, unless
/// the node has more than 64 of those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuGroup(u8);

impl CpuGroup {
    /// The most groups in a node.
    pub const MOST: usize = 64;
    /// The group that every node with a CPU has.
    pub const FIRST: Self = Self(0);

    #[inline]
    pub(super) const fn wrapping(index: usize) -> Self {
        Self((index % Self::MOST) as u8)
    }

    /// The group's number within its node, below [`Self::MOST`].
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize % Self::MOST
    }
}

/// Where a CPU lies: its cache among the node's, and its core among that cache's.
struct Seat {
    cpu: usize,
    cache: Option<usize>,
    core: Option<usize>,
}

/// Tells `assign` the group of each of a node's `cpus`, which ascend. It reads files only for a large
/// node, and returns `None` if the kernel has no memory for that.
pub(super) fn divide(
    sysfs: &Sysfs<'_>,
    cpus: impl Iterator<Item = usize> + Clone,
    mut assign: impl FnMut(usize, CpuGroup),
) -> Option<()> {
    let count = cpus.clone().count();
    if count <= CpuGroup::MOST {
        cpus.enumerate().for_each(|(rank, cpu)| assign(cpu, CpuGroup::wrapping(rank)));
        return Some(());
    }
    let mut seats = table(count)?;
    seats.extend(cpus.map(|cpu| Seat { cpu, cache: None, core: None }));
    let cores_by_cache = read_seats(sysfs, &mut seats)?;
    let groups =
        |caches: &[usize], width| caches.iter().map(|it| it.div_ceil(width)).sum::<usize>();
    let width = (1..=count).find(|&width| groups(&cores_by_cache, width) <= CpuGroup::MOST);
    for seat in &seats {
        let (cache, core) = (seat.cache?, seat.core?);
        let index = match width {
            Some(width) => groups(&cores_by_cache[..cache], width) + core / width,
            None => cache * CpuGroup::MOST / cores_by_cache.len(),
        };
        assign(seat.cpu, CpuGroup::wrapping(index));
    }
    Some(())
}

/// Fills `seats` in, and returns each cache's count of cores.
fn read_seats(sysfs: &Sysfs<'_>, seats: &mut [Seat]) -> Option<Vec<usize, Pages>> {
    fn find(seats: &mut [Seat], cpu: usize) -> Option<&mut Seat> {
        seats.binary_search_by_key(&cpu, |seat| seat.cpu).ok().map(|at| &mut seats[at])
    }
    let mut cores_by_cache = table(seats.len())?;
    for at in 0..seats.len() {
        let cpu = seats[at].cpu;
        if seats[at].cache.is_none() {
            let cache = cores_by_cache.len();
            cores_by_cache.push(0);
            let join = |seat: &mut Seat| _ = seat.cache.get_or_insert(cache);
            join(&mut seats[at]);
            if !sysfs.cache_sharers(cpu, |other| _ = find(seats, other).map(join)) {
                // The firmware describes no caches, so the rest count as one.
                seats.iter_mut().for_each(join);
            }
        }
        if seats[at].core.is_none() {
            let cache = seats[at].cache?;
            let core = cores_by_cache[cache];
            cores_by_cache[cache] += 1;
            seats[at].core = Some(core);
            sysfs.siblings(cpu, |other| {
                let sibling = find(seats, other).filter(|seat| seat.cache == Some(cache));
                sibling.into_iter().for_each(|seat| _ = seat.core.get_or_insert(core));
            });
        }
    }
    Some(cores_by_cache)
}
