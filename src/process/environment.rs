//! The `NODALLOC_` variables. They are read before `main`, so nothing here calls an allocator.

use core::fmt;

use allocator_api2::vec::Vec;

use super::config::{Config, ReportPath};
use crate::base::debug::Name;
use crate::base::settings::{self, BackendChoice, Limit, ParseError, duration, optional, switch};
use crate::sys::{self, Pages};

const PREFIX: &str = "NODALLOC_";

type Setter = fn(&mut Config, &[u8]) -> Result<(), ParseError>;

const VARIABLES: [(&str, Setter); 15] = [
    ("LOG", |c, value| settings::log_level(text(value)).map(|level| c.log = level)),
    ("BACKEND", |c, value| {
        BackendChoice(text(value)).check()?;
        keep(value).map(|value| c.backend = BackendChoice(text(value)))
    }),
    ("USE_BFC", |c, value| switch(text(value)).map(|on| c.use_bfc = on)),
    ("LIMIT", |c, value| limit(value).map(|limit| c.limit = limit)),
    ("NODE_LIMIT", |c, value| limit(value).map(|limit| c.node_limit = limit)),
    ("SOFT_LIMIT", |c, value| limit(value).map(|limit| c.soft_limit = limit)),
    ("HUGE_PAGES", |c, value| text(value).parse().map(|mode| c.huge_pages = mode)),
    ("RELEASE_AFTER", |c, value| optional(text(value), duration).map(|t| c.release_after = t)),
    ("NUMA", |c, value| text(value).parse().map(|mode| c.numa = mode)),
    ("PROFILE", |c, value| text(value).parse().map(|mode| c.profile = mode)),
    ("PROFILE_INTERVAL", |c, value| {
        settings::size(text(value)).map(|n| *c = c.profile_interval(n))
    }),
    ("REPORT", |c, value| report(value).map(|path| c.report = path)),
    ("REPORT_EVERY", |c, value| {
        optional(text(value), duration).map(|every| *c = c.report_every(every.unwrap_or_default()))
    }),
    ("CONTROL", |c, value| switch(text(value)).map(|on| c.control = on)),
    ("PYTHON_ARENAS", |c, value| switch(text(value)).map(|on| c.python_arenas = on)),
];

/// Bytes that are not UTF-8 become text that no setting accepts.
fn text(value: &[u8]) -> &str {
    str::from_utf8(value).unwrap_or("\u{fffd}")
}

fn limit(value: &[u8]) -> Result<Option<Limit>, ParseError> {
    text(value).parse().map(Limit::checked)
}

fn report(value: &[u8]) -> Result<Option<ReportPath>, ParseError> {
    if switch(text(value)) == Ok(false) {
        return Ok(None);
    }
    let path = str::from_utf8(value).map_or(value, |path| settings::clean(path).as_bytes());
    Ok(Some(ReportPath::FromEnvironment(sys::os_str(keep(path)?))))
}

/// Copies a value for good: programs overwrite their environment to set their title.
fn keep(value: &[u8]) -> Result<&'static [u8], ParseError> {
    let mut copy = Vec::new_in(Pages);
    copy.try_reserve_exact(value.len()).map_err(|_| ParseError("memory for a copy of it"))?;
    copy.extend_from_slice(value);
    Ok(copy.leak())
}

/// Why a variable is ignored.
#[derive(Debug, PartialEq)]
pub(super) enum Complaint {
    Unknown(Name),
    Bad(&'static str, Name, ParseError),
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bad(name, value, error) => write!(f, "ignoring {PREFIX}{name}={value}: {error}"),
            Self::Unknown(name) => {
                write!(f, "ignoring {PREFIX}{name}: no such setting; there are")?;
                VARIABLES.iter().try_for_each(|(name, _)| write!(f, " {PREFIX}{name}"))
            }
        }
    }
}

impl Config {
    /// These settings, overridden by the `NODALLOC_` variables. A bad value or an unknown name gets
    /// one line on stderr and is ignored. A setuid program ignores them all.
    pub fn with_environment(mut self) -> Self {
        let own_period = self.report_every;
        sys::trusted_environment(|entry| {
            if let Err(complaint) = self.apply(entry) {
                sys::print_line(format_args!("{complaint}"));
            }
        });
        // A period in the program's own settings may be waiting for the variable with the path.
        if self.report.is_none() && self.report_every.is_some() && self.report_every != own_period {
            sys::print_line(format_args!("ignoring {PREFIX}REPORT_EVERY: it needs {PREFIX}REPORT"));
        }
        self
    }

    /// The names of the variables, without `NODALLOC_`.
    pub fn variables() -> impl Iterator<Item = &'static str> {
        VARIABLES.iter().map(|&(name, _)| name)
    }

    /// These settings with one changed, as the variable `NODALLOC_<name>` would change it. A path or
    /// a back end's name is copied and never freed.
    ///
    /// ```
    /// assert!(nodalloc::Config::new().with_variable("SOFT_LIMIT", "80%").is_ok());
    /// assert!(nodalloc::Config::new().with_variable("NUMA", "far").is_err());
    /// ```
    ///
    /// # Errors
    /// If there is no such variable, or it does not take this value.
    pub fn with_variable(mut self, name: &str, value: &str) -> Result<Self, ParseError> {
        match self.set(name, value.as_bytes()) {
            Ok(()) => Ok(self),
            Err(Complaint::Bad(_, _, error)) => Err(error),
            Err(Complaint::Unknown(_)) => Err(ParseError("the name of a setting")),
        }
    }

    /// Applies one `NAME=value`.
    pub(super) fn apply(&mut self, entry: &[u8]) -> Result<(), Complaint> {
        let Some(entry) = entry.strip_prefix(PREFIX.as_bytes()) else { return Ok(()) };
        let mut halves = entry.splitn(2, |&byte| byte == b'=');
        let name = text(halves.next().unwrap_or_default());
        self.set(name, halves.next().unwrap_or_default())
    }

    /// An empty value counts as unset.
    fn set(&mut self, name: &str, value: &[u8]) -> Result<(), Complaint> {
        let known = VARIABLES.iter().find(|(known, _)| settings::same_word(known, name));
        let &(name, set) = known.ok_or(Complaint::Unknown(name.into()))?;
        if settings::clean(text(value)).is_empty() {
            return Ok(());
        }
        set(self, value).map_err(|error| Complaint::Bad(name, text(value).into(), error))
    }
}

#[cfg(test)]
mod tests;
