//! Times the BFC and the pool beside TensorFlow's, and the BFC core beside other allocators.
//!
//! `cargo run --release -- [tensorflow] [core] [fill] [scaling] [queries]`; all by default.

mod subjects;
mod tables;
mod workloads;

use std::process::ExitCode;

type Print = fn() -> std::io::Result<()>;

const TABLES: [(&str, Print); 5] = [
    ("tensorflow", tables::tensorflow),
    ("core", tables::core),
    ("fill", tables::fill),
    ("scaling", tables::scaling),
    ("queries", tables::queries),
];

fn main() -> ExitCode {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    if let Some(unknown) = wanted.iter().find(|name| TABLES.iter().all(|table| table.0 != *name)) {
        eprintln!("there is no table {unknown:?}; choose from {:?}", TABLES.map(|table| table.0));
        return ExitCode::FAILURE;
    }
    for (name, print) in TABLES {
        let chosen = wanted.is_empty() || wanted.iter().any(|wanted| wanted == name);
        if chosen && let Err(error) = print() {
            eprintln!("{name}: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
