//! Where the command's output goes. Text from another process is printed so that it stays text.

use std::fmt::{self, Display};
use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nodalloc::report::Format;

/// `text` with its control characters escaped, so that it cannot steer a terminal.
pub fn one_line(text: &str) -> String {
    let escaped = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escaped).collect()
}

/// Marks an error of standard output.
#[derive(Debug)]
pub struct Stdout;

impl Display for Stdout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot write to standard output")
    }
}

/// Prints one line of the result.
pub fn say(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{}", one_line(&text.to_string())).context(Stdout)
}

/// Prints one line on stderr.
pub fn note(text: impl Display) {
    drop(writeln!(io::stderr(), "nodalloc: {}", one_line(&text.to_string())));
}

/// A file to write, and its format.
#[derive(clap::Args)]
pub struct Destination {
    /// The file to write; its extension picks the format [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// txt, json, pprof or html [default: by the extension, or else txt]
    #[arg(short, long, value_parser = named_format)]
    format: Option<Format>,
}

fn named_format(name: &str) -> Result<Format> {
    let name = if name.eq_ignore_ascii_case("text") { "txt" } else { name.trim() };
    Format::for_path(format!(".{name}")).context("expected txt, json, pprof or html")
}

impl Destination {
    fn file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|&path| path != "-")
    }

    pub fn format(&self) -> Result<Format> {
        match (self.format, self.file()) {
            (Some(format), _) => Ok(format),
            (None, None) => Ok(Format::Text),
            (None, Some(path)) => Format::for_path(path).with_context(|| {
                let path = path.display();
                format!("{path} ends in none of .txt, .json, .pb.gz and .html; give --format")
            }),
        }
    }

    pub fn write(&self, format: Format, contents: &[u8]) -> Result<()> {
        if let Some(path) = self.file() {
            return fs::write(path, contents)
                .with_context(|| format!("cannot write {}", path.display()));
        }
        if !io::stdout().is_terminal() {
            return io::stdout().write_all(contents).context(Stdout);
        }
        ensure!(format != Format::Pprof, "a pprof file is binary; name a file with -o");
        String::from_utf8_lossy(contents).lines().try_for_each(say)
    }
}
