//! Every parser of a setting: none panics, and spaces, quotes and case change nothing.
#![no_main]

// Some of the parsers are private, so their source is compiled here.
#[allow(dead_code, unused_imports)]
#[path = "../../src/base/settings/mod.rs"]
mod config;

use config::{BackendChoice, HugePages, Limit, NumaMode, ProfileMode};
use nodalloc::NodeId;

/// What that source imports.
mod base {
    pub use nodalloc::{self as units, debug};
}

fn meanings(text: &str) -> impl PartialEq + std::fmt::Debug + use<> {
    let backends = BackendChoice(text);
    let name_for = |node| backends.name_for(NodeId::new(node)).map(str::to_ascii_lowercase);
    (
        config::switch(text),
        config::log_level(text),
        config::optional(text, config::duration),
        config::optional(text, str::parse::<Limit>),
        (text.parse::<HugePages>(), text.parse::<NumaMode>(), text.parse::<ProfileMode>()),
        backends.check().map(|()| [0, 1, 1023].map(name_for)),
    )
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let meant = meanings(text);
    assert_eq!(meanings(&format!(" {text}\t")), meant);
    assert_eq!(meanings(&text.to_ascii_uppercase()), meant);
    if !text.contains(['"', '\'']) {
        assert_eq!(meanings(&format!("\"{text}\"")), meant);
    }
    match text.parse() {
        Ok(Limit::Percent(share)) => assert!(share > 0.0 && share <= 100.0),
        Ok(Limit::Bytes(bytes)) => {
            if let Ok(plain @ ..0x20_0000_0000_0000) = text.parse::<usize>() {
                assert_eq!(bytes, plain);
            }
        }
        Err(error) => assert!(error.to_string().starts_with("expected ")),
    }
});
