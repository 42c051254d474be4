//! Quantities that every layer shares.

use core::fmt;

pub use crate::sys::nodes::{NodeId, NodeSet, Nodes};

/// An amount of memory that prints the way people read it.
///
/// ```
/// assert_eq!(nodalloc::Bytes(3 << 19).to_string(), "1.5 MiB");
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub usize);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.checked_ilog2().unwrap_or(0) / 10;
        let unit = UNITS[power as usize];
        let tenths = (self.0 as u128 * 10 + (1 << (power * 10)) / 2) >> (power * 10);
        match tenths % 10 {
            0 => write!(f, "{} {unit}", tenths / 10),
            tenth => write!(f, "{}.{tenth} {unit}", tenths / 10),
        }
    }
}
