//! The control socket's parser: it never panics, it decides within its bound, and how the bytes
//! arrive makes no difference.
#![no_main]

// The parser is private, so its source is compiled here, with the modules that it names.
#[path = "../../src/runtime/services/control/request.rs"]
mod request;
#[allow(dead_code, unused_imports)]
#[path = "../../src/base/settings/mod.rs"]
mod settings;

mod base {
    pub(crate) use nodalloc::{self as units, debug};

    pub(crate) use crate::settings;
}
use nodalloc as observe;

use request::{Change, LONGEST_REQUEST, Request};
use settings::Limit;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = Request::read(bytes);
    assert!(whole.is_some() || bytes.len() < LONGEST_REQUEST && !bytes.contains(&b'\n'));
    assert_eq!((0..=bytes.len()).find_map(|end| Request::read(&bytes[..end])), whole);
    let Some(Ok(Request::Apply(change))) = whole else { return };
    match change {
        Change::StartSampling(interval) => assert_ne!(interval, Some(0)),
        Change::SoftLimit(Some(limit)) | Change::Limit { limit: Some(limit), .. } => match limit {
            Limit::Bytes(bytes) => assert!(bytes > 0),
            Limit::Percent(share) => assert!(share > 0.0 && share <= 100.0),
        },
        _ => {}
    }
});
