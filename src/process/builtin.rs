//! The three factories that every process has. Together they give TensorFlow's decision table.

use crate::process::registry::{
    Answer, Context, Factory, LINKED_FACTORIES, LINKED_VISITORS, OwnedBackend, Registry,
    RegistryError,
};
use crate::sys;
use crate::toolkit::bfc::Bfc;
use crate::toolkit::pool::Pool;

const NO_PAGES: Answer = Answer::Decline("this platform uses the system allocator");
const NAMED: Answer = Answer::Accept("the settings name it");

const BFC: Factory = Factory::new("bfc", 300, build_bfc).accepting(ask_bfc);
const POOL: Factory = Factory::new("pool", 200, build_pool).accepting(ask_pool);
const BASE: Factory = Factory::system("base", 100).accepting(ask_base);

pub(super) fn includes(factory: &Factory) -> bool {
    [BFC, POOL, BASE].iter().any(|builtin| builtin.location() == factory.location())
}

fn build_bfc(context: &Context<'_>) -> Option<OwnedBackend> {
    let name = context.name_for("bfc");
    OwnedBackend::new(Bfc::builder().name(name).source(context.source()).build().ok()?)
}

fn build_pool(context: &Context<'_>) -> Option<OwnedBackend> {
    let name = context.name_for("pool");
    OwnedBackend::new(Pool::builder().name(name).source(context.source()).build().ok()?)
}

/// Why the system allocator should serve, if a tool is checking it. Region visitors need our regions.
fn checker(context: &Context<'_>) -> Option<&'static str> {
    sys::heap_checker().filter(|_| !context.is_system_allocator() && !context.has_visitors())
}

fn ask_bfc(context: &Context<'_>) -> Answer {
    match () {
        () if !sys::MAPS_PAGES => NO_PAGES,
        () if context.is_named() => NAMED,
        () if let Some(reason) = checker(context) => Answer::Decline(reason),
        () if context.circumstances.use_bfc => Answer::Accept("BFC is on"),
        () => Answer::Decline("BFC is turned off"),
    }
}

fn ask_pool(context: &Context<'_>) -> Answer {
    match () {
        () if !sys::MAPS_PAGES => NO_PAGES,
        () if context.is_named() => NAMED,
        () if let Some(reason) = checker(context) => Answer::Decline(reason),
        () if context.places_memory() => Answer::Accept("NUMA placement is active"),
        () if context.has_visitors() => Answer::Accept("region visitors exist"),
        () if context.is_system_allocator() => Answer::Accept("there is no other system allocator"),
        () => Answer::Decline("there is neither NUMA placement nor a region visitor"),
    }
}

fn ask_base(context: &Context<'_>) -> Answer {
    match context.is_system_allocator() {
        true => Answer::Decline("nodalloc is the system allocator here"),
        false => Answer::Accept(checker(context).unwrap_or("the system allocator is always there")),
    }
}

/// For entries that were declared, not passed: there is no caller to tell.
pub(super) fn complain(result: Result<(), RegistryError>) {
    if let Err(error) = result {
        sys::print_line(format_args!("ignoring a registration: {error}"));
    }
}

impl Registry {
    /// A registry with `bfc`, `pool` and `base`, and all that is registered at link time.
    pub fn standard() -> Self {
        let registry = Self::empty();
        let factories = [BFC, POOL, BASE].iter().chain(LINKED_FACTORIES);
        factories.for_each(|&factory| complain(registry.register(factory)));
        LINKED_VISITORS.iter().for_each(|&visitor| complain(registry.declare_visitor(visitor)));
        registry
    }
}
