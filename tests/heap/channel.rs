//! What the global allocator says about itself.

use nodalloc::debug::{self, Event};

use crate::support::*;

#[test]
fn it_is_silent_by_default_and_keeps_its_start_up_decisions() {
    let log = isolated(&[], || {
        // Far more events than the ring holds.
        (0..200).for_each(|_| _ = (patterned(3 * MIB), nodalloc::trim()));
        let events: Vec<Event> = debug::events().iter().map(|record| record.event).collect();
        let registered = events.iter().filter_map(|event| match event {
            Event::Registered { factory, priority, location } => {
                assert!(location.file().ends_with(".rs"));
                Some((factory.as_str(), *priority))
            }
            _ => None,
        });
        assert_eq!(registered.collect::<Vec<_>>(), [("bfc", 300), ("pool", 200), ("base", 100)]);
        assert!(
            events.iter().any(|it| matches!(it, Event::Chosen { factory, .. } if factory == "bfc"))
        );
        assert!(events.iter().any(|it| matches!(it, Event::Feature { .. })));
        assert!(events.len() < 400);
    });
    assert_eq!(log.unwrap_or_default(), "");
}

#[test]
fn each_level_prints_more() {
    for (level, has_regions) in [("1", false), ("2", true)] {
        let log = isolated(&[("NODALLOC_LOG", level)], || {
            drop(patterned(64 * MIB));
            nodalloc::trim();
            assert!(Vec::<u8>::new().try_reserve(1 << 60).is_err());
        });
        let Some(log) = log else { continue };
        assert!(log.lines().all(|line| line.starts_with("nodalloc: ")), "{log}");
        for line in ["registered bfc with priority 300", "chose bfc", "cannot allocate 1 EiB"] {
            assert!(log.contains(line), "{line}: {log}");
        }
        assert_eq!([log.contains(": mapped "), log.contains(": released ")], [has_regions; 2]);
    }
}

#[test]
fn the_named_back_end_serves_the_heap() {
    for backend in BACKENDS {
        isolated(&[("NODALLOC_BACKEND", backend)], || {
            let block = patterned(MIB);
            let stats = nodalloc::stats();
            assert!(stats.nodes.iter().all(|node| node.backend == *backend));
            assert!(stats.total.memory.in_use >= block.len());
            // Only our own back ends have slabs.
            assert_eq!(stats.total.slab_slack > 0, backend != "base");
        });
    }
}
