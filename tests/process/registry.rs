//! Which factory a node gets, and what is said about it.

use nodalloc::debug::{self, Event};
use nodalloc::source::{Refusal, Region, Visitor};
use nodalloc::{Answer, Bfc, Config, Context, Factory, LookupError, NodeId, NumaMode};
use nodalloc::{OwnedBackend, ProcessState, Registry, RegistryError};

use crate::support::isolated;
use crate::topology::{one_node, two_nodes};

pub fn build(context: &Context<'_>) -> Option<OwnedBackend> {
    OwnedBackend::new(Bfc::builder().source(context.source()).build().ok()?)
}

struct Bystander;

impl Visitor for Bystander {
    fn on_acquire(&self, _: Region) -> Result<(), Refusal> {
        Ok(())
    }

    fn on_release(&self, _: Region) {}
}

fn chosen(state: &ProcessState) -> Vec<&'static str> {
    let nodes = state.topology().nodes();
    nodes.iter().map(|node| state.allocator(node).unwrap().factory_name()).collect()
}

#[test]
fn the_same_name_and_priority_twice_names_both_locations() {
    let registry = Registry::empty();
    let (first, first_line) = (Factory::new("twin", 7, build), line!());
    let (second, second_line) = (Factory::new("TWIN", 7, build), line!());
    registry.register(first).unwrap();
    let error = registry.register(second).unwrap_err().to_string();
    for line in [first_line, second_line] {
        assert!(error.contains(&format!("{}:{line}:", file!())), "{error}");
    }
    assert_eq!(registry.register(Factory::new("twin", 8, build)), Ok(()));
}

#[test]
fn nothing_joins_after_the_first_lookup() {
    let state = ProcessState::new(Config::new()).on(one_node());
    state.registry().register(Factory::new("early", 400, build)).unwrap();
    assert_eq!(chosen(&state), ["early"]);
    let late = state.registry().register(Factory::new("late", 500, build)).unwrap_err();
    assert!(late.to_string().contains("after the first lookup"), "{late}");
    assert_eq!(state.registry().add_visitor(Bystander), Err(RegistryError::TooLate));
}

#[test]
fn useless_names_and_too_many_entries_are_refused() {
    let registry = Registry::empty();
    for name in ["", "Auto", "a,b", "0=a", " a", "x".repeat(64).leak()] {
        assert_eq!(
            registry.register(Factory::new(name, 1, build)),
            Err(RegistryError::BadName(name))
        );
    }
    let mut results = (0..).map(|priority| registry.register(Factory::new("a", priority, build)));
    assert_eq!(results.position(|it| it == Err(RegistryError::Full)), Some(Registry::CAPACITY));
}

#[test]
fn equal_priorities_go_by_name_whatever_the_order() {
    for names in [["ant", "bee"], ["bee", "ant"]] {
        let state = ProcessState::new(Config::new()).on(one_node());
        names
            .iter()
            .for_each(|name| state.registry().register(Factory::new(name, 400, build)).unwrap());
        assert_eq!(chosen(&state), ["ant"]);
    }
}

#[test]
fn the_built_in_factories_give_tensorflows_table_with_reasons() {
    let off = Config::new().use_bfc(false);
    let rows = [
        (Config::new(), two_nodes(), "bfc", "BFC is on"),
        (off, two_nodes(), "pool", "NUMA placement is active"),
        (off.visitors(&[&Bystander]), one_node(), "pool", "region visitors exist"),
        (off, one_node(), "base", "the system allocator is always there"),
        (off.numa(NumaMode::Off), two_nodes(), "base", "the system allocator is always there"),
        (off.backend("bfc"), one_node(), "bfc", "the settings name it"),
    ];
    isolated(&[], || {
        for (config, machine, name, reason) in rows {
            let since = debug::events().last().map_or(0, |record| record.sequence + 1);
            assert_eq!(chosen(&ProcessState::new(config).on(machine))[0], name);
            let log: String =
                debug::events_since(since).iter().map(|it| format!("{}\n", it.event)).collect();
            assert!(
                log.contains(&format!("node 0: {name} accepts: {reason}\nnode 0: chose {name}")),
                "{log}"
            );
            assert_eq!(log.contains("bfc declines: BFC is turned off"), name != "bfc", "{log}");
        }
    });
}

const ODD_NODES: Factory =
    Factory::new("odd", 400, build).accepting(|context| match context.node().index() % 2 {
        1 => Answer::Accept("the node is odd"),
        _ => Answer::Decline("the node is even"),
    });

#[test]
fn nodes_are_decided_one_by_one_and_a_name_overrides_priority() {
    let with = |names| Config::new().factories(&[ODD_NODES]).backend(names);
    let choices = |names| chosen(&ProcessState::new(with(names)).on(two_nodes()));
    assert_eq!(choices("auto"), ["bfc", "odd"]);
    assert_eq!(choices("0=Pool, 1=base"), ["pool", "base"]);
}

#[test]
fn a_name_that_cannot_be_had_gets_one_line_and_priority_decides() {
    let cases = [
        (
            "jemalloc",
            "ignoring jemalloc in NODALLOC_BACKEND: expected one of odd bfc pool base auto",
        ),
        (
            "0=pool,0=bfc",
            "ignoring pool in NODALLOC_BACKEND for node 0: a later entry names it too",
        ),
        ("odd", "ignoring NODALLOC_BACKEND for node 0: odd declines"),
        (
            "5=pool",
            "ignoring pool in NODALLOC_BACKEND: there is no node 5; this machine has nodes 0-1",
        ),
    ];
    for (names, line) in cases {
        let log = isolated(&[("NODALLOC_BACKEND", names)], || {
            let config = Config::new().factories(&[ODD_NODES]).backend("base").with_environment();
            assert_eq!(chosen(&ProcessState::new(config).on(two_nodes())), ["bfc", "odd"]);
        });
        log.inspect(|log| assert_eq!(*log, format!("nodalloc: {line}\n")));
    }
}

#[test]
fn a_node_without_an_allocator_says_why() {
    const BARREN: Factory = Factory::new("barren", 1, |_| None);
    let error = |factories, node| {
        let state =
            ProcessState::with_registry(Config::new().factories(factories), Registry::empty());
        state.on(two_nodes()).allocator(NodeId::new(node)).unwrap_err()
    };
    assert_eq!(error(&[ODD_NODES], 0), LookupError::NoFactory(NodeId::new(0)));
    assert_eq!(error(&[BARREN], 1).to_string(), "factory barren built nothing for node 1");
    assert_eq!(error(&[], 2).to_string(), "node 2 does not exist; this machine has nodes 0-1");
}

#[test]
fn the_process_wide_state_works_without_the_global_allocator() {
    let log = isolated(&[("NODALLOC_LIMT", "1"), ("NODALLOC_NODE_LIMIT", "1 MiB")], || {
        Registry::global().register(Factory::new("mine", 400, build)).unwrap();
        let state = ProcessState::global();
        let allocator = state.allocator(state.topology().home_node()).unwrap();
        assert_eq!((allocator.factory_name(), allocator.stats().limit), ("mine", Some(1 << 20)));
        let is_mine = |event| matches!(event, Event::Chosen { factory, .. } if factory == *"mine");
        assert!(debug::events().iter().any(|record| is_mine(record.event)));
    });
    log.inspect(|log| assert!(log.lines().count() == 1 && log.contains("NODALLOC_LIMT"), "{log}"));
}
