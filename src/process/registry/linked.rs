//! Registration by being linked. The linker gathers the entries, so they are there before any
//! constructor has run.

use super::Factory;
use crate::toolkit::source::Visitor;

core::cfg_select! {
    // The targets whose linkers `linkme` knows.
    any(
        windows,
        target_vendor = "apple",
        target_os = "linux",
        target_os = "android",
        target_os = "fuchsia",
        target_os = "illumos",
        target_os = "freebsd",
        target_os = "openbsd",
        target_os = "netbsd",
        target_os = "dragonfly",
    ) => {
        #[doc(hidden)]
        #[linkme::distributed_slice]
        pub static LINKED_FACTORIES: [Factory];

        #[doc(hidden)]
        #[linkme::distributed_slice]
        pub static LINKED_VISITORS: [&'static dyn Visitor];
    }
    _ => {
        #[doc(hidden)]
        pub static LINKED_FACTORIES: &[Factory] = &[];

        #[doc(hidden)]
        pub static LINKED_VISITORS: &[&'static dyn Visitor] = &[];
    }
}

/// Registers a [`Factory`](crate::Factory) with every program that links this crate.
///
/// Rust links only the crates that a program mentions: `use the_crate as _;` is enough.
#[macro_export]
macro_rules! register_factory {
    ($factory:expr $(,)?) => {
        $crate::__link!(LINKED_FACTORIES, $crate::Factory, $factory);
    };
}

/// Registers a `static` [`Visitor`](crate::source::Visitor) with every program that links this
/// crate. Linked visitors come before all others, in no particular order.
#[macro_export]
macro_rules! register_visitor {
    ($visitor:expr $(,)?) => {
        $crate::__link!(LINKED_VISITORS, &'static dyn $crate::source::Visitor, &$visitor);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __link {
    ($list:ident, $type:ty, $entry:expr) => {
        const _: () = {
            #[$crate::__private::linkme::distributed_slice($crate::__private::$list)]
            #[linkme(crate = $crate::__private::linkme)]
            static __NODALLOC_ENTRY: $type = $entry;
        };
    };
}
