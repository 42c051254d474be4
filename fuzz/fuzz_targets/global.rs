//! The global allocator, against the model of its property tests.
#![no_main]

#[path = "../../tests/heap/calls.rs"]
mod calls;

use calls::Call;
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use nodalloc::{Config, NumaAlloc};

/// Not the global allocator, so that AddressSanitizer watches the model's own memory.
// Under a sanitizer the default would be the system allocator.
static ALLOC: NumaAlloc = NumaAlloc::with(Config::new().backend("bfc"));

const MOST_CALLS: usize = 100;

fn size(input: &mut Unstructured) -> Result<usize> {
    let power = 1 << input.int_in_range(0..=19)?;
    input.int_in_range(power..=2 * power)
}

fn call(input: &mut Unstructured) -> Result<Call> {
    let which = |input: &mut Unstructured| input.arbitrary::<u8>().map(usize::from);
    Ok(match input.int_in_range(0..=31)? {
        0..10 => {
            let (size, align) = (size(input)?, 1 << input.int_in_range(0..=21)?);
            let count = input.int_in_range(1..=200)?.min(1 + (256 << 10) / size.max(align));
            Call::Allocate { size, align, zeroed: input.arbitrary()?, count }
        }
        10..20 => Call::Free(which(input)?),
        20..30 => Call::Resize(which(input)?, size(input)?),
        30 => Call::FreeElsewhere(which(input)?),
        _ => Call::Trim,
    })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Unstructured::new(bytes);
    let calls = std::iter::from_fn(|| (!input.is_empty()).then(|| call(&mut input).ok())?);
    calls::check(&calls.take(MOST_CALLS).collect::<Vec<_>>());
});
