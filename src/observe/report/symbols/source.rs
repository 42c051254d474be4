//! Names for the bodies of `async fn`s and closures, from their source files.
//!
//! Where there are only line tables, an inlined body is called `{async_fn#0}` or the like, and
//! nothing in the executable says whose it is.

use std::fs::{self, Metadata};

use super::{Frame, Origin};
use crate::observe::profile::Map;

const LARGEST_SOURCE: u64 = 4 << 20;

/// Names the program's own bodies, unless their source is missing or newer than `executable`.
pub(super) fn name_bodies(calls: &mut [Vec<Frame>], executable: &Metadata) {
    let read = |path: &String| {
        let file = fs::metadata(path).ok()?;
        let is_as_built = file.modified().ok()? <= executable.modified().ok()?;
        (file.is_file() && file.len() <= LARGEST_SOURCE && is_as_built).then_some(())?;
        fs::read_to_string(path).ok()
    };
    let mut sources = Map::default();
    for frame in calls.iter_mut().flatten() {
        if frame.is_nameless_body()
            && Origin::of(frame) == Origin::Program
            && let (Some(path), Some(line)) = (&frame.file, frame.line)
            && let Some(source) = sources.entry(path.clone()).or_insert_with_key(read)
            && let Some(name) = enclosing_function(source, line as usize)
        {
            frame.function = Some(name.to_owned());
        }
    }
}

/// The function around a line, going by indentation.
fn enclosing_function(source: &str, line: usize) -> Option<&str> {
    let lines: Vec<_> = source.lines().take(line).collect();
    let code = lines.into_iter().rev().filter(|text| !text.trim().is_empty());
    // A function that starts above is indented less than the line, and no more than any between.
    let mut deepest = None;
    for text in code.filter(|text| !text.trim_start().starts_with("//")) {
        let indent = text.len() - text.trim_start().len();
        if deepest.is_none_or(|deepest| indent <= deepest) {
            let mut words = text.split_whitespace().skip_while(|&word| word != "fn").skip(1);
            if let Some(rest) = words.next() {
                return rest.split(['(', '<']).next();
            }
            // What closes a block or a signature is level with the line that opens it.
            let opens =
                !text.trim_start().starts_with([')', '{']) && !text.trim().starts_with("where");
            deepest = Some(indent.saturating_sub(usize::from(opens)));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_belongs_to_the_function_around_it() {
        let source = "async fn short() { work() }
impl Service {
    pub(crate) async fn login<T>(
        user: T,
    ) -> Reply
    where
        T: Send,
    {
        fn helper() {
            inner();
        }
// not fn this
        if user.is_new() {

            remember(user);
        }
    }
}";
        let names = [1, 10, 13, 15].map(|line| super::enclosing_function(source, line));
        assert_eq!(names, ["short", "helper", "login", "login"].map(Some));
    }
}
