//! Visitors, and the sources that come with the crate.

use std::sync::Mutex;

use nodalloc::source::{Lent, Mapped, Refusal, Region, System, Visited, Visitor};
use nodalloc::{Bfc, Cause, NodeId, Pool, Source};

use crate::fakes::{Call, lease, leases, scripted};
use crate::{GIB, MIB};

type Log = Mutex<Vec<(String, Region)>>;

/// Writes down what it sees, which allocates. One named "no" refuses.
struct Witness<'a>(&'static str, &'a Log);

impl Visitor for Witness<'_> {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        self.1.lock().unwrap().push((format!("+{}", self.0), region));
        if self.0 == "no" { Err(Refusal::new("cannot pin")) } else { Ok(()) }
    }

    fn on_release(&self, region: Region) {
        self.1.lock().unwrap().push((format!("-{}", self.0), region));
    }
}

fn calls(log: &Log) -> String {
    log.lock().unwrap().iter().map(|(call, _)| call.as_str()).collect()
}

#[test]
fn two_visitors_see_each_region_in_order_and_in_reverse() {
    let (log, node) = (Log::default(), NodeId::new(0));
    let source = Visited::new(Mapped::preferring(node), [Witness("a", &log), Witness("b", &log)]);
    let arena = Bfc::builder().source(source).build().unwrap();
    let addresses = [0; 2].map(|_| arena.alloc(2 * MIB, 1).unwrap());
    drop(arena);
    assert_eq!(calls(&log), "+a+b+a+b-b-a-b-a");
    for address in addresses {
        let log = log.lock().unwrap();
        let seen = log.iter().filter(|(_, region)| region.address == address);
        let seen = Vec::from_iter(seen.map(|(_, region)| (region.size, region.node)));
        assert_eq!(seen, [(2 * MIB, Some(node)); 4]);
    }
}

#[test]
fn a_refusal_unwinds_the_visitors_before_it() {
    let log = Log::default();
    let visitors = ["a", "b", "no", "c"].map(|name| Witness(name, &log));
    let pool =
        Pool::builder().source(Visited::new(scripted(|_, _| true), visitors)).build().unwrap();
    assert_eq!(pool.alloc(1, 1).unwrap_err().cause, Cause::Refused(Refusal::new("cannot pin")));
    assert_eq!(calls(&log), "+a+b+no-b-a".repeat(2));
}

#[test]
fn pinned_pages_stay_until_the_visitor_has_let_go() {
    let log = Log::default();
    let source = scripted(|_, call| {
        assert_ne!(call, Call::Discard);
        assert!(call != Call::Release || calls(&log) == "+pin-pin");
        true
    });
    let arena = Bfc::builder().source(Visited::new(source, Witness("pin", &log))).build().unwrap();
    let survivor = leases(&arena, 8, MIB / 4).pop();
    assert_eq!(arena.trim(), 0);
    drop(survivor);
    assert_eq!((arena.trim(), &*calls(&log)), (2 * MIB, "+pin-pin"));
}

#[test]
fn an_empty_list_of_visitors_costs_no_capability() {
    let source = Visited::new(Mapped::new(), Vec::<Box<dyn Visitor>>::new());
    assert_eq!(source.capabilities(), Mapped::new().capabilities());
}

#[test]
fn a_node_that_does_not_exist_is_refused_only_when_strict() {
    let nowhere = NodeId::new(1023);
    let strict = Bfc::builder().source(Mapped::bound_to(nowhere)).build().unwrap();
    assert!(strict.alloc(1, 1).unwrap_err().to_string().contains("will not bind"));
    let lenient = Bfc::builder().source(Mapped::preferring(nowhere)).build().unwrap();
    assert!(lenient.alloc(1, 1).is_ok());
}

#[test]
fn a_lent_buffer_serves_one_arena_at_a_time() {
    let mut buffer = Box::<[u8]>::new_uninit_slice(1024);
    let start = buffer.as_ptr().addr();
    let lent = Lent::new(&mut buffer);
    let arena = Bfc::builder().source(&lent).build().unwrap();
    assert_eq!(lease(&arena, 1024).address(), start);
    assert!(Bfc::builder().source(&lent).build().is_err());
    drop(arena);
    assert!(Bfc::builder().source(&lent).build().is_ok());
}

#[test]
fn an_arena_over_the_system_allocator_aligns() {
    let arena = Bfc::builder().source(System).build().unwrap();
    assert!(arena.alloc(3 * MIB, 4 * MIB).unwrap().is_multiple_of(4 * MIB));
}

#[test]
fn an_arena_that_borrows_the_source_of_another_gets_addresses_of_its_own() {
    let owner = Bfc::builder().limit(64 * MIB).build().unwrap();
    let guest = Bfc::builder().source(owner.source()).build().unwrap();
    let mut blocks = Vec::new();
    for _ in 0..16 {
        blocks.extend([guest.alloc(2 * MIB, 1).unwrap(), owner.alloc(2 * MIB, 1).unwrap()]);
    }
    blocks.sort_unstable();
    assert!(blocks.is_sorted_by(|lower, upper| lower + 2 * MIB <= *upper));
}

#[test]
fn a_thousand_arenas_each_grow_in_one_piece() {
    let arenas = Vec::from_iter((0..1000).map(|_| Bfc::builder().limit(GIB / 8).build().unwrap()));
    let first = Vec::from_iter(arenas.iter().map(|arena| arena.alloc(256, 1).unwrap()));
    for (arena, first) in arenas.iter().zip(first) {
        assert_eq!(lease(arena, 3 * MIB).address(), first + 256);
    }
}
