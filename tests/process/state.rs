//! The allocators of a process state, and what its visitors see.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use allocator_api2::vec;
use nodalloc::source::{Refusal, Region, Visitor};
use nodalloc::{Config, Factory, Limit, NodeId, NumaAlloc, ProcessState, ProfileMode};

use crate::registry::build;
use crate::support::{BACKENDS, MIB, under_each_backend};
use crate::topology::{machine, two_nodes};

type Log = Arc<Mutex<Vec<(String, Region)>>>;

struct Recorder(char, Log);

impl Visitor for Recorder {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        self.1.lock().unwrap().push((format!("+{}", self.0), region));
        Ok(())
    }

    fn on_release(&self, region: Region) {
        self.1.lock().unwrap().push((format!("-{}", self.0), region));
    }
}

#[test]
fn visitors_see_each_region_of_its_own_node_in_order_and_then_in_reverse() {
    for backend in ["bfc", "pool"] {
        let log = Log::default();
        let state = ProcessState::new(Config::new().backend(backend)).on(two_nodes());
        for name in ['a', 'b'] {
            state.registry().add_visitor(Recorder(name, log.clone())).unwrap();
        }
        // Node 1 comes first.
        let blocks = [1, 0]
            .map(NodeId::new)
            .map(|node| (vec![in state.allocator(node).unwrap(); 7u8; MIB].as_ptr().addr(), node));
        drop(state);
        let log = log.lock().unwrap();
        assert_eq!(log.len(), 8, "{log:?}");
        for (address, node) in blocks {
            let holds =
                |it: &Region| it.address <= address && address + MIB <= it.address + it.size;
            let calls = log.iter().filter(|(_, region)| holds(region) && region.node == Some(node));
            assert_eq!(calls.map(|(call, _)| call.as_str()).collect::<String>(), "+a+b-b-a");
        }
    }
}

#[test]
fn limits_hold_under_every_back_end_and_lose_nothing() {
    for backend in BACKENDS {
        let config = Config::new().node_limit(Limit::Bytes(2 * MIB)).limit(Limit::Bytes(3 * MIB));
        let state = ProcessState::new(config.backend(backend)).on(two_nodes());
        let reserve = |node, size| {
            let mut block = vec::Vec::<u8, _>::new_in(state.allocator(NodeId::new(node)).unwrap());
            block.try_reserve_exact(size).ok().map(|()| block)
        };
        let first = reserve(0, 2 * MIB).unwrap();
        assert!(reserve(0, 1).is_none() && reserve(1, MIB + 1).is_none());
        assert!(reserve(1, MIB).is_some());
        drop(first);
        assert!(reserve(1, 2 * MIB).is_some() && reserve(0, isize::MAX as usize).is_none());
    }
}

#[test]
fn the_global_states_allocators_share_the_heaps_limit() {
    under_each_backend(|| {
        nodalloc::set_limit(Some(Limit::Bytes(256 * MIB)));
        let state = ProcessState::global();
        let mut block =
            vec::Vec::<u8, _>::new_in(state.allocator(state.topology().home_node()).unwrap());
        let half_and_more = Layout::from_size_align(160 * MIB, 8).unwrap();
        // SAFETY: the size is not zero.
        let heap_has_room = || !unsafe { NumaAlloc::new().alloc(half_and_more) }.is_null();
        assert!(block.try_reserve_exact(256 * MIB + 1).is_err());
        assert!(block.try_reserve_exact(256 * MIB).is_ok() && !heap_has_room());
        block.shrink_to_fit();
        assert!(heap_has_room() && block.try_reserve_exact(160 * MIB).is_err());
        assert_eq!(nodalloc::stats().arenas, []);
    });
}

#[test]
fn collections_of_both_allocator_apis_grow_and_trim_gives_their_memory_back() {
    let state = ProcessState::new(Config::new());
    let allocator = state.allocator(state.topology().home_node()).unwrap();
    let mut new = vec::Vec::new_in(allocator);
    let mut old = allocator_api2_02::vec::Vec::new_in(allocator);
    (0..100_000u64).for_each(|number| _ = (new.push(number), old.push(number)));
    assert!(new.iter().copied().eq(0..100_000) && new[..] == old[..]);
    assert!(allocator.stats().in_use >= 1_600_000);
    drop((new, old));
    assert!(allocator.trim() >= 1_600_000);
    assert_eq!((allocator.stats().in_use, allocator.stats().resident), (0, 0));
}

#[test]
fn a_node_without_memory_gets_the_allocator_of_the_nearest() {
    let shape = [(4, "0", "10 30 12"), (5, "1", "30 10 30"), (6, "2", "12 30 10")];
    let state = ProcessState::new(Config::new()).on(machine(&shape, "5-6"));
    assert_eq!(state.allocator(NodeId::new(4)).unwrap().node(), NodeId::new(6));
}

#[test]
fn racing_first_lookups_end_up_with_one_allocator() {
    static INSIDE: Barrier = Barrier::new(4);
    static BUILT: AtomicUsize = AtomicUsize::new(0);
    // This would hang if a lookup held a lock while it builds.
    const SLOW: Factory = Factory::new("slow", 400, |context| {
        BUILT.fetch_add(1, Relaxed);
        INSIDE.wait();
        build(context)
    });
    let state = ProcessState::new(Config::new().factories(&[SLOW])).on(two_nodes());
    let look_up = || state.allocator(NodeId::new(0)).unwrap();
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| vec![in look_up(); 1u8; 8])));
    assert_eq!((look_up().stats().allocations, BUILT.load(Relaxed)), (4, 4));
}

#[test]
fn tracking_records_each_nodes_allocations_only_when_asked() {
    for (profile, expected) in [(ProfileMode::Sample, [].as_slice()), (ProfileMode::Track, &[1000])]
    {
        let state = ProcessState::new(Config::new().profile(profile)).on(two_nodes());
        let _block = vec![in state.allocator(NodeId::new(1)).unwrap(); 1u8; 1000];
        let live = |node| state.tracking(NodeId::new(node)).map(|it| it.totals().live);
        assert_eq!((live(0).count(), &live(1).collect::<Vec<_>>()[..]), (0, expected));
    }
}
