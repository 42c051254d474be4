//! What a client can ask: one line of text, which never names a path.

use crate::base::settings::{self, Limit};
use crate::observe::report::Format;

/// In bytes, with the newline.
pub(super) const LONGEST_REQUEST: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Request {
    Ask(Question),
    Apply(Change),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Question {
    /// `status`: the figures of the heap and its scopes, which are cheap.
    Status,
    /// `code`: the bytes of each place in the code, which needs symbols.
    Code,
    /// `report txt`, or another format's extension.
    Report(Format),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    /// `start`, or `start 512K` with the interval.
    StartSampling(Option<usize>),
    /// `stop`
    StopSampling,
    /// `trim`
    Trim,
    /// `limit 2G`, or `force-limit 2G` for one that the heap may be over already.
    Limit { limit: Option<Limit>, is_forced: bool },
    /// `soft-limit 80%`
    SoftLimit(Option<Limit>),
}

impl Request {
    /// Reads the request from what a client has sent so far. `None` means that more must come.
    pub(super) fn read(received: &[u8]) -> Option<Result<Self, String>> {
        match received.iter().take(LONGEST_REQUEST).position(|&byte| byte == b'\n') {
            Some(end) => Some(Self::parse(&String::from_utf8_lossy(&received[..end]))),
            None if received.len() < LONGEST_REQUEST => None,
            None => Some(Err(format!("a request is one line of under {LONGEST_REQUEST} bytes"))),
        }
    }

    fn parse(line: &str) -> Result<Self, String> {
        let line = line.trim();
        let (verb, value) = line.split_once(' ').unwrap_or((line, ""));
        let limit = || value.parse().map(Limit::checked).map_err(|error| format!("{error}"));
        Ok(match (verb, value) {
            ("status", "") => Self::Ask(Question::Status),
            ("code", "") => Self::Ask(Question::Code),
            ("report", extension) => {
                let is_word = extension.chars().all(|c| c.is_ascii_alphabetic());
                let format = Format::for_path(format!(".{extension}")).filter(|_| is_word);
                Self::Ask(Question::Report(format.ok_or("expected txt, json, pprof or html")?))
            }
            ("start", "") => Self::Apply(Change::StartSampling(None)),
            ("start", interval) => {
                let interval = settings::size(interval).map_err(|error| error.to_string())?;
                Self::Apply(Change::StartSampling(Some(interval)))
            }
            ("stop", "") => Self::Apply(Change::StopSampling),
            ("trim", "") => Self::Apply(Change::Trim),
            ("limit", _) => Self::Apply(Change::Limit { limit: limit()?, is_forced: false }),
            ("force-limit", _) => Self::Apply(Change::Limit { limit: limit()?, is_forced: true }),
            ("soft-limit", _) => Self::Apply(Change::SoftLimit(limit()?)),
            _ => return Err("this version of nodalloc does not know that request".to_owned()),
        })
    }
}
