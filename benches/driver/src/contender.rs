//! The columns of a table: an allocator, and for nodalloc perhaps some settings.

use std::str::FromStr;

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Allocator {
    Nodalloc,
    Glibc,
    Mimalloc,
    Jemalloc,
    Snmalloc,
    Tcmalloc,
    Stoolap,
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nodalloc => "nodalloc",
            Self::Glibc => "glibc",
            Self::Mimalloc => "mimalloc",
            Self::Jemalloc => "jemalloc",
            Self::Snmalloc => "snmalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Stoolap => "stoolap",
        }
    }

    /// The feature of `subject` that makes this the global allocator. Without one it is reached
    /// through `malloc`.
    pub fn feature(self) -> Option<&'static str> {
        (!matches!(self, Self::Glibc | Self::Tcmalloc)).then(|| self.name())
    }
}

/// Environment variables.
#[derive(Clone, Default)]
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    pub fn one(name: &str, value: &str) -> Self {
        Self(vec![(name.into(), value.into())])
    }
}

impl FromStr for Settings {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let variable = |word: &str| word.split_once('=').map(|(n, v)| (n.into(), v.into()));
        let variables: Option<Vec<_>> = text.split_whitespace().map(variable).collect();
        let variables = variables.filter(|variables| !variables.is_empty());
        variables.map(Self).ok_or("expected NAME=VALUE")
    }
}

#[derive(Clone)]
pub struct Contender {
    pub allocator: Allocator,
    pub settings: Settings,
}

impl Contender {
    pub fn at_defaults(allocator: Allocator) -> Self {
        let settings = Settings::default();
        Self { allocator, settings }
    }

    pub fn nodalloc_with(settings: Settings) -> Self {
        let allocator = Allocator::Nodalloc;
        Self { allocator, settings }
    }

    pub fn is_peer(&self) -> bool {
        self.allocator != Allocator::Nodalloc
    }

    pub fn is_variant(&self) -> bool {
        !self.settings.0.is_empty()
    }

    pub fn label(&self) -> String {
        if !self.is_variant() {
            return self.allocator.name().into();
        }
        let short = |(name, value): &(String, String)| {
            format!("{}={value}", name.trim_start_matches("NODALLOC_"))
        };
        let variables: Vec<_> = self.settings.0.iter().map(short).collect();
        variables.join(" ")
    }
}
