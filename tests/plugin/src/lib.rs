//! Registers a factory and a visitor. It exports nothing, so only the linker can pull them in.
#![forbid(unsafe_code)]

use std::hint::black_box;

use nodalloc::source::{Refusal, Region, Visitor};
use nodalloc::{Answer, Factory, OwnedBackend, Pool};

// Every callback allocates, as users' may.
nodalloc::register_factory!(
    Factory::new("plugin", 400, |context| {
        let name = format!("plugin {}", context.node());
        OwnedBackend::new(Pool::builder().name(&*name).source(context.source()).build().ok()?)
    })
    .accepting(|_| Answer::Accept(String::from("it is linked").leak()))
);

struct Doorman;

impl Visitor for Doorman {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        black_box(format!("{region:?}"));
        if region.size > 1 << 28 { Err(Refusal::new("too large for the plugin")) } else { Ok(()) }
    }

    fn on_release(&self, region: Region) {
        black_box(format!("{region:?}"));
    }
}

nodalloc::register_visitor!(Doorman);
