//! Caps on memory.

use core::fmt;
use core::str::FromStr;

use super::text::{ParseError, clean, number, optional, quantity};
use crate::base::units::Bytes;

/// A cap on memory. In text, every unit is a power of 1024, and a size under 1 MiB needs one.
///
/// ```
/// use nodalloc::Limit;
/// assert_eq!("1.5 GiB".parse(), Ok(Limit::Bytes(3 << 29)));
/// assert_eq!("80%".parse(), Ok(Limit::Percent(80.0)));
/// assert_eq!("none".parse(), Ok(Limit::NONE));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    /// So many bytes. Zero means no limit, as it does for containers.
    Bytes(usize),
    /// A share of the cgroup's memory limit, or of the machine's memory where that is less.
    Percent(f64),
}

impl Limit {
    /// No limit. It is what `0` and `none` are read as.
    pub const NONE: Self = Self::Bytes(0);

    /// This limit, unless it is none. Panics at a percentage that no text would be read as.
    pub(crate) const fn checked(self) -> Option<Self> {
        if let Self::Percent(percent) = self {
            assert!(is_share(percent), "a percentage is above 0 and at most 100");
        }
        if matches!(self, Self::Bytes(0)) { None } else { Some(self) }
    }
}

const fn is_share(percent: f64) -> bool {
    percent > 0.0 && percent <= 100.0
}

impl From<usize> for Limit {
    fn from(bytes: usize) -> Self {
        Self::Bytes(bytes)
    }
}

fn bytes(text: &str) -> Option<usize> {
    let (count, unit) = quantity(text)?;
    let is = |unit: &str, names: &[&str]| names.iter().any(|name| unit.eq_ignore_ascii_case(name));
    let bytes = if is(unit, &["", "b", "byte", "bytes"]) {
        // `0.8` is more likely a share than a size.
        Some(count).filter(|count| count.fract() == 0.0)?
    } else {
        let (prefix, rest) = unit.split_at_checked(1)?;
        let power = ["k", "m", "g", "t", "p"].iter().position(|name| is(prefix, &[name]))?;
        is(rest, &["", "b", "i", "ib"]).then(|| count * (1024u64 << (10 * power)) as f64)?
    };
    (bytes < usize::MAX as f64).then_some(bytes as usize)
}

/// A size that is not zero.
pub(crate) fn size(text: &str) -> Result<usize, ParseError> {
    bytes(clean(text)).filter(|&bytes| bytes > 0).ok_or(ParseError("a size such as 64K or 2MiB"))
}

fn cap(text: &str) -> Result<Limit, ParseError> {
    // TensorFlow and others count their limits in MiB.
    if number(text).is_some_and(|count| count > 0.0 && count < f64::from(1 << 20)) {
        return Err(ParseError("a size with its unit, such as 512M or 1.5GiB"));
    }
    let limit = match text.strip_suffix('%') {
        Some(share) => number(share).filter(|&share| is_share(share)).map(Limit::Percent),
        None => bytes(text).map(Limit::Bytes),
    };
    limit.ok_or(ParseError("a size such as 512M or 1.5GiB, or a share up to 100%"))
}

impl FromStr for Limit {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Ok(optional(text, cap)?.unwrap_or(Self::NONE))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bytes(0) => f.write_str("none"),
            Self::Bytes(bytes) => Bytes(bytes).fmt(f),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}
