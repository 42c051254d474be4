//! A BFC arena, against the model of its property tests. The first bytes choose its settings.
#![no_main]

mod toolkit;

use nodalloc::Bfc;
use nodalloc::rounder::MultipleOf;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[kind, limit, rounding, ref source @ ..], ops)) = toolkit::split(input) else {
        return;
    };
    let limit = (usize::from(limit) + 1) * 65_521;
    let rounder = MultipleOf::new(usize::from(rounding) + 1);
    let settings = Bfc::builder().source(toolkit::source(source)).rounder(rounder);
    let settings = match kind % 3 {
        0 => settings,
        1 => settings.limit(limit),
        _ => settings.fixed(limit),
    };
    // The source may refuse a fixed arena its region.
    if let Ok(arena) = settings.build() {
        toolkit::model::run(&arena, &rounder, &ops);
    }
});
