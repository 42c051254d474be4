//! Words and numbers as people type them: in any case, with stray spaces or quotes.

use core::fmt;
use core::time::Duration;

/// Text that is no value of a setting. It says what would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParseError(pub(crate) &'static str);

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {}", self.0)
    }
}

impl core::error::Error for ParseError {}

/// Drops surrounding spaces, and the quotes that files of variables leave on a value.
pub(crate) fn clean(text: &str) -> &str {
    let text = text.trim();
    let unquoted = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    unquoted('"').or_else(|| unquoted('\'')).unwrap_or(text).trim()
}

/// Compares words, ignoring case and what joins their parts: `First_Touch` is `first-touch`.
pub(crate) fn same_word(one: &str, other: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = char> {
        // A leading dash is a minus sign.
        let kept = text.char_indices().filter(|&(at, c)| at == 0 || !matches!(c, '-' | '_' | ' '));
        kept.map(|(_, c)| c.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| same_word(text, word))
}

pub(crate) fn switch(text: &str) -> Result<bool, ParseError> {
    match clean(text) {
        text if is_one_of(text, &["1", "true", "yes", "y", "on", "enable", "enabled"]) => Ok(true),
        text if text == "0" || is_off(text) => Ok(false),
        _ => Err(ParseError("0 or 1")),
    }
}

fn is_off(text: &str) -> bool {
    is_one_of(text, &["false", "no", "n", "off", "none", "disable", "disabled"])
}

/// One of `words`, or else a switch that picks from `off_on`.
pub(crate) fn keyword<T: Copy>(
    text: &str,
    words: &[(&str, T)],
    off_on: [T; 2],
    expected: &'static str,
) -> Result<T, ParseError> {
    match words.iter().find(|(word, _)| same_word(clean(text), word)) {
        Some(&(_, value)) => Ok(value),
        None => switch(text).map(|on| off_on[usize::from(on)]).map_err(|_| ParseError(expected)),
    }
}

/// `None` for any way of saying "never" or "no limit", or else what `parse` makes of it.
pub(crate) fn optional<T>(
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, ParseError>,
) -> Result<Option<T>, ParseError> {
    let text = clean(text);
    let endless = is_one_of(text, &["never", "unlimited", "max", "inf", "infinity", "-1"]);
    if endless || is_off(text) { Ok(None) } else { parse(text).map(Some) }
}

/// A number that is not negative. Digits may be grouped, except where `1,500` could be one and a half.
pub(super) fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    let whole = text.split('.').next()?;
    let groups = || whole.split([',', ' ', '\u{a0}', '\u{202f}']).skip(1);
    if groups().any(|group| group.len() != 3) || text.matches(',').count() == 1 {
        return None;
    }
    let mut digits = arrayvec::ArrayString::<64>::new();
    let ungrouped = whole.chars().filter(|&c| c != ',' && c != '_' && !c.is_whitespace());
    for digit in ungrouped.chain(text[whole.len()..].chars()) {
        digits.try_push(digit).ok()?;
    }
    digits.parse().ok().filter(|number: &f64| number.is_finite() && number.is_sign_positive())
}

/// Splits `1.5 GiB` into its number and its unit.
pub(super) fn quantity(text: &str) -> Option<(f64, &str)> {
    let (digits, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    Some((number(digits)?, unit))
}

/// A time such as `500ms`, `1.5 s` or `1m30s`. A bare number counts seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, ParseError> {
    const UNITS: [(&[&str], f64); 6] = [
        (&["us", "µs", "usec"], 1e-6),
        (&["ms", "msec", "millis", "millisecond", "milliseconds"], 1e-3),
        (&["s", "sec", "secs", "second", "seconds"], 1.0),
        (&["m", "min", "mins", "minute", "minutes"], 60.0),
        (&["h", "hr", "hour", "hours"], 3600.0),
        (&["d", "day", "days"], 86400.0),
    ];
    fn seconds(mut text: &str) -> Option<f64> {
        let mut total = 0.0;
        loop {
            let unit = text.find(char::is_alphabetic)?;
            let rest = text[unit..].trim_start_matches(char::is_alphabetic);
            let (count, unit) = quantity(&text[..text.len() - rest.len()])?;
            total += count * UNITS.iter().find(|(names, _)| is_one_of(unit, names))?.1;
            if rest.is_empty() {
                return Some(total);
            }
            text = rest;
        }
    }
    number(clean(text))
        .or_else(|| seconds(clean(text)))
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or(ParseError("a time such as 500ms, 10s or 5min, or never"))
}
