//! Runs the jobs in `jobs/` in unmodified programs, into which it preloads the library that the
//! variable `PRELOAD` names. `install` fetches the programs.

mod catalogue;

use std::env;
use std::process::{Command, ExitCode};

use rows::{Outcome, Row, timed_program};

const JOBS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/jobs");
/// The Python with the numerical libraries.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/python/bin/python");
const CATALOGUE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/catalogue.xml");

static ROWS: &[Row] = &[
    Row::new("programs", "cpython", || run(PYTHON, &["documents.py"])),
    Row::new("programs", "numpy", || run(PYTHON, &["arrays.py"])),
    Row::new("programs", "pandas", || run(PYTHON, &["frames.py"])),
    Row::new("programs", "scikit-learn", || run(PYTHON, &["classifiers.py"])),
    Row::new("programs", "pytorch", || run(PYTHON, &["training.py"])),
    Row::new("programs", "g++", || {
        run("g++", &["-O1", "-S", "-o-", "-frandom-seed=1", "templates.cc"])
    }),
    Row::new("programs", "jq", || run("jq", &["--null-input", "--from-file", "orders.jq"])),
    Row::new("programs", "xmllint", xmllint),
    Row::new("programs", "lua", || run("lua5.4", &["entities.lua"])),
    Row::new("programs", "perl", || run("perl", &["index.pl"])),
    Row::new("programs", "ruby", || run("ruby", &["reports.rb"])),
    Row::new("programs", "node", || run("node", &["messages.js"])),
    Row::new("programs", "sqlite", || run("sqlite3", &["-bail", ":memory:", ".read shop.sql"])),
];

fn run(program: &str, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(program);
    command.current_dir(JOBS).args(arguments);
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
    // Random hash seeds would make each run's work differ.
    command.envs([("PYTHONHASHSEED", "1"), ("PERL_HASH_SEED", "1")]);
    command.envs(env::var_os("PRELOAD").map(|library| ("LD_PRELOAD", library)));
    timed_program(&mut command)
}

fn xmllint() -> Outcome {
    const QUERY: &str =
        "concat(count(//book[price > 50]/author), ' ', sum(//book[author[2]]/price))";
    catalogue::write(CATALOGUE).expect("the build folder is writable");
    run("xmllint", &["--xpath", QUERY, CATALOGUE, CATALOGUE])
}

fn main() -> ExitCode {
    rows::serve(ROWS)
}
