//! The file formats.

#[cfg(feature = "html")]
mod charts;
#[cfg(feature = "json")]
mod diff;
#[cfg(feature = "html")]
mod flame;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "pprof")]
mod pprof;
mod tables;
mod text;

use std::io::{self, ErrorKind};
use std::path::Path;

pub(super) use tables::{duration, holder_name, node_name};

use super::Snapshot;

/// A format for reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `.txt`: advice and tables. It needs no feature.
    Text,
    /// `.json`: the [`Snapshot`]'s fields, `advice` and `version`. It needs the feature `json`.
    Json,
    /// `.pb.gz`: the stacks, for `pprof`. It needs the feature `pprof`.
    Pprof,
    /// `.html`: one offline page. It needs the feature `html`.
    Html,
}

pub(super) type Renderer = fn(&Snapshot) -> io::Result<Vec<u8>>;

const EXTENSIONS: [(&str, Format); 6] = [
    (".txt", Format::Text),
    (".json", Format::Json),
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".html", Format::Html),
    (".htm", Format::Html),
];

impl Format {
    /// The format that a file's extension names, in either case.
    pub fn for_path(path: impl AsRef<Path>) -> Option<Self> {
        Self::with_extension(path.as_ref()).map(|(_, format)| format)
    }

    pub(super) fn with_extension(path: &Path) -> Option<(&'static str, Self)> {
        let path = path.as_os_str().as_encoded_bytes().to_ascii_lowercase();
        EXTENSIONS.into_iter().find(|(extension, _)| path.ends_with(extension.as_bytes()))
    }

    /// What renders this format, or an error that names the feature to turn on.
    pub(super) fn renderer(self) -> io::Result<Renderer> {
        let feature = match self {
            Self::Text => return Ok(|snapshot| Ok(snapshot.to_string().into_bytes())),
            #[cfg(feature = "json")]
            Self::Json => return Ok(json),
            #[cfg(feature = "pprof")]
            Self::Pprof => return Ok(pprof::render),
            #[cfg(feature = "html")]
            Self::Html => return Ok(html::render),
            #[allow(unreachable_patterns)]
            other => format!("{other:?}").to_lowercase(),
        };
        let problem = format!("this format needs nodalloc's feature `{feature}`");
        Err(io::Error::new(ErrorKind::Unsupported, problem))
    }
}

#[cfg(feature = "json")]
fn json(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        format: &'static str,
        version: u32,
        advice: super::Advice,
        #[serde(flatten)]
        snapshot: &'a Snapshot,
    }
    let (format, version) = (super::saved::FORMAT, super::Saved::VERSION);
    Ok(serde_json::to_vec(&Report { format, version, advice: snapshot.advice(), snapshot })?)
}
