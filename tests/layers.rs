//! The source's layers import one way, in the order of the `mod` lines in `src/lib.rs`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

const MOST_TOP_ENTRIES: usize = 12;

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        return entries(&path).into_iter().flat_map(rust_files).collect();
    }
    Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path))
}

/// The words and punctuation of a file, without comments and test modules. It relies on rustfmt:
/// a module ends at the first brace that is indented as its `mod` line is.
fn tokens(text: &str) -> Vec<&str> {
    let (mut tokens, mut is_for_tests) = (Vec::new(), false);
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let code = line.split("//").next().unwrap().trim();
        if is_for_tests && code.contains("mod ") && code.ends_with('{') {
            let end = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
            lines.find(|line| *line == end);
        } else {
            for piece in code.split_inclusive(|c: char| !is_in_word(c)) {
                let word = piece.trim_end_matches(|c| !is_in_word(c));
                let parts = [word, piece[word.len()..].trim()];
                tokens.extend(parts.into_iter().filter(|part| !part.is_empty()));
            }
        }
        is_for_tests = ["#[cfg(test", "#[cfg(all(test"].iter().any(|it| code.starts_with(it))
            || is_for_tests && code.starts_with("#[");
    }
    tokens
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '$'
}

/// The first name of a path, or of each path in a `{...}` group.
fn heads<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let (mut heads, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match (depth, pair[0]) {
            (0, "}") => break,
            (0, name) => return vec![name],
            (1, "{" | ",") if pair[1] != "}" => heads.push(pair[1]),
            _ => {}
        }
    }
    heads
}

/// The names in the crate's root that a module uses, if it is `depth` modules below the root.
/// `$crate` is left out, since a macro's body belongs to the place where it is expanded.
fn root_names(text: &str, depth: usize) -> Vec<&str> {
    let tokens = tokens(text);
    let (mut names, mut braces, mut inline_modules) = (Vec::new(), 0, Vec::new());
    for at in 0..tokens.len() {
        let upwards = ["super", ":", ":"].repeat(depth + inline_modules.len());
        match &tokens[at..] {
            ["mod", _, "{", ..] => inline_modules.push(braces),
            ["{", ..] => braces += 1,
            ["}", ..] => {
                braces -= 1;
                inline_modules.pop_if(|outside| *outside == braces);
            }
            ["crate", ":", ":", path @ ..] => names.extend(heads(path)),
            rest => names.extend(rest.strip_prefix(&upwards[..]).into_iter().flat_map(heads)),
        }
    }
    names
}

struct Layers<'a> {
    order: Vec<&'a str>,
    /// The layer of each name that the root re-exports. Other crates' names have none.
    exports: HashMap<&'a str, Option<usize>>,
}

impl<'a> Layers<'a> {
    fn of(root: &'a str) -> Self {
        let tokens = tokens(root);
        let declared = |it: &[&'a str]| (it[0] == "mod" && it[2] == ";").then_some(it[1]);
        let order: Vec<_> = tokens.windows(3).filter_map(declared).collect();
        let mut exports = HashMap::new();
        for statement in tokens.split(|&token| token == ";") {
            let Some(path) = statement.split(|&token| token == "use").nth(1) else { continue };
            let layer = path.iter().find_map(|name| order.iter().position(|it| it == name));
            exports.extend(path.iter().map(|&name| (name, layer)));
        }
        Self { order, exports }
    }

    fn rank(&self, layer: &str) -> Option<usize> {
        self.order.iter().position(|it| *it == layer)
    }

    /// A name that the root does not spell out, as behind a `*`, has to be imported from its layer.
    fn allows(&self, layer: &str, name: &str) -> bool {
        let known = self.rank(name).map(Some).or_else(|| self.exports.get(name).copied());
        name != "*" && known.is_some_and(|rank| rank <= self.rank(layer))
    }
}

#[test]
fn no_layer_imports_from_a_later_one() {
    let root = fs::read_to_string(source().join("lib.rs")).unwrap();
    let (layers, mut violations) = (Layers::of(&root), Vec::new());
    for file in rust_files(source()) {
        let relative = file.strip_prefix(source()).unwrap();
        let module = relative.with_extension("");
        let path: Vec<_> = module.iter().filter(|part| *part != "mod").collect();
        let layer = path[0].to_str().unwrap();
        if layer == "lib" {
            continue;
        }
        assert!(layers.rank(layer).is_some(), "{} is in no layer", relative.display());
        let text = fs::read_to_string(&file).unwrap();
        let names = root_names(&text, path.len());
        let forbidden = names.iter().filter(|name| !layers.allows(layer, name));
        violations.extend(forbidden.map(|name| format!("{}: crate::{name}", relative.display())));
    }
    violations.sort();
    violations.dedup();
    assert!(violations.is_empty(), "not from an earlier layer:\n{}", violations.join("\n"));
}

#[test]
fn the_top_of_the_source_fits_one_glance() {
    let entries = entries(&source());
    assert!(entries.len() <= MOST_TOP_ENTRIES, "{entries:#?}");
}

#[test]
fn each_way_to_reach_the_root_is_seen() {
    let text = "\
use crate::{a::{x, y}, b};
use super::sibling; // crate::comment
pub(crate) fn f() { super::super::c::g(); $crate::expanded(); }
mod inner { use super::super::sibling; use super::super::super::d; }
#[cfg(test)]
mod tests {
    use crate::tested;
}
type T = crate::E;";
    assert_eq!(root_names(text, 2), ["a", "b", "c", "d", "E"]);
}

#[test]
fn a_re_export_belongs_to_its_layer() {
    let layers = Layers::of("mod low; pub mod high; pub use high::{Up, x::*}; pub use low::Down;");
    assert!(["low", "Down"].iter().all(|name| layers.allows("low", name)));
    assert!(["high", "Up", "BehindTheStar", "*"].iter().all(|name| !layers.allows("low", name)));
    assert!(layers.allows("high", "Up"));
}
