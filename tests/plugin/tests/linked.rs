//! Another crate's factory and visitor reach the global allocator by being linked.

use std::cell::Cell;
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nodalloc::source::{Refusal, Region, Visitor};
use nodalloc::{Config, Factory, NumaAlloc, Registry, RegistryError};
use nodalloc_test_plugin as _;

struct Counter(AtomicUsize);

impl Visitor for Counter {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        self.0.fetch_add(region.size, Relaxed);
        Ok(())
    }

    fn on_release(&self, _: Region) {}
}

/// Allocates as it is shown a region, as one that keeps a list under a lock would.
struct Lister;

thread_local! {
    /// While this thread is looking, how often it has been shown a region.
    static VISITS: Cell<Option<usize>> = const { Cell::new(None) };
}

impl Visitor for Lister {
    fn on_acquire(&self, _: Region) -> Result<(), Refusal> {
        if VISITS.replace(VISITS.get().map(|visits| visits + 1)) == Some(0) {
            std::hint::black_box(Vec::<u8>::with_capacity(9 << 20));
        }
        Ok(())
    }

    fn on_release(&self, _: Region) {}
}

static MAPPED: Counter = Counter(AtomicUsize::new(0));
const RIVAL: Factory = Factory::new("rival", 399, |_| None);

#[global_allocator]
static ALLOC: NumaAlloc =
    NumaAlloc::with(Config::new().factories(&[RIVAL]).visitors(&[&MAPPED, &Lister]));

#[test]
fn the_linked_factory_wins_by_priority() {
    assert!(nodalloc::stats().nodes.iter().all(|node| node.backend == *"plugin"));
    let names: Vec<_> = Registry::global().factories().map(|factory| factory.name()).collect();
    assert_eq!(names, ["plugin", "rival", "bfc", "pool", "base"]);
    let first = Registry::global().factories().next().unwrap();
    assert!(first.location().file().ends_with("plugin/src/lib.rs"), "{}", first.location());
    assert_eq!(Registry::global().register(RIVAL), Err(RegistryError::TooLate));
}

#[test]
fn linked_and_configured_visitors_see_the_heaps_regions() {
    let before = MAPPED.0.load(Relaxed);
    Vec::<u8>::new().try_reserve_exact(1 << 27).unwrap();
    assert!(MAPPED.0.load(Relaxed) - before >= 1 << 27);
    assert!(Vec::<u8>::new().try_reserve_exact(1 << 29).is_err());
}

#[test]
fn a_visitor_that_allocates_is_not_called_from_inside_itself() {
    let state = nodalloc::ProcessState::global();
    let node = state.allocator(state.topology().home_node()).unwrap();
    VISITS.set(Some(0));
    nodalloc::Backend::supply(&node, std::alloc::Layout::new::<[u8; 5 << 20]>()).unwrap();
    assert_eq!(VISITS.take(), Some(1));
}

#[test]
fn it_wins_in_a_shared_library_too() {
    let path = std::env::current_exe().unwrap().with_file_name("../examples/libextension.so");
    let path = CString::new(path.to_str().unwrap()).unwrap();
    // SAFETY: the library is ours, and its function has this type.
    let runs_on_the_plugin: extern "C" fn() -> bool = unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null(), "cannot open {path:?}");
        std::mem::transmute(libc::dlsym(library, c"runs_on_the_plugin".as_ptr()))
    };
    assert!(runs_on_the_plugin());
}
