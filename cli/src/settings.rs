//! The options of `run` that set `NODALLOC_` variables. The library's own parsers check them.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use nodalloc::{Config, ParseError};

/// The name of a setting's value in the help, and what it does.
fn describe(variable: &str) -> (&'static str, &'static str) {
    match variable {
        "LOG" => ("LEVEL", "Print decisions to stderr: 1, 2 or 3"),
        "BACKEND" => ("NAME", "auto, bfc or pool; or by node, as in 0=bfc,1=pool"),
        "USE_BFC" => (SWITCH, "Let auto pick bfc [default: on]"),
        "LIMIT" => ("SIZE", "The heap's size at which allocations fail, such as 2G or 80%"),
        "NODE_LIMIT" => ("SIZE", "The same for each node"),
        "SOFT_LIMIT" => ("SIZE", "The size at which reclaiming starts; it fails nothing"),
        "HUGE_PAGES" => ("MODE", "auto, always or never"),
        "RELEASE_AFTER" => ("TIME", "How long freed memory stays resident, or never"),
        "NUMA" => ("MODE", "local, first-touch, interleave or off"),
        "PROFILE" => {
            (SWITCH, "Sample stacks from the start; =track also records the per-node allocators")
        }
        "PROFILE_INTERVAL" => ("SIZE", "The mean number of bytes between two sampled stacks"),
        "REPORT" => ("FILE", "Write a report at exit: .txt, .json, .pb.gz or .html"),
        "REPORT_EVERY" => ("TIME", "Also write that report at this interval"),
        "CONTROL" => (SWITCH, "Open the socket for top, report and the rest [default: on]"),
        "PYTHON_ARENAS" => (SWITCH, "Give CPython its arenas from this heap [default: on]"),
        _ => ("VALUE", "See the manual's page on configuration"),
    }
}

/// An option of this kind needs no value, and takes one only after `=`.
const SWITCH: &str = "ON|OFF";

/// A parser that accepts what `NODALLOC_<variable>` does, and keeps it as text.
pub fn checked(variable: &'static str) -> impl Fn(&str) -> Result<String, ParseError> + Clone {
    move |value| Config::new().with_variable(variable, value).map(|_| value.trim().to_owned())
}

/// The variables that were given as options, by their full names.
pub struct Settings(pub Vec<(String, String)>);

fn option(variable: &'static str) -> Arg {
    let (value_name, help) = describe(variable);
    let option = Arg::new(variable)
        .long(variable.to_lowercase().replace('_', "-"))
        .value_name(value_name)
        .value_parser(checked(variable))
        .allow_negative_numbers(true)
        .overrides_with(variable)
        .help(help)
        .help_heading("Settings");
    match value_name {
        SWITCH => option.num_args(0..=1).require_equals(true).default_missing_value("on"),
        _ => option,
    }
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(Config::variables().map(option))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given =
            |name| Some((format!("NODALLOC_{name}"), matches.get_one::<String>(name)?.clone()));
        Ok(Self(Config::variables().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|settings| self.0.extend(settings.0))
    }
}
