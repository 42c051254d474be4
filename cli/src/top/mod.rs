//! `nodalloc top`: a process's memory, live.

mod history;
mod screen;
mod terminal;
mod view;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::client::{Heap, Target};
use crate::discovery::Process;
use crate::output::{note, say};
use history::Order;
use screen::Tone;
use terminal::{Key, Terminal};
use view::{Reading, View};

const REFRESH: Duration = Duration::from_secs(1);
/// Naming the code costs the process time, so the next reading waits this many times as long.
const REST_FACTOR: u32 = 10;
/// How soon a new reading or a new size of the window shows.
const INPUT_PERIOD: Duration = Duration::from_millis(250);
/// The height that is filled without a terminal.
const PRINTED_LINES: usize = 60;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    target: Target,
    /// Print once, even on a terminal
    #[arg(long)]
    once: bool,
}

/// Takes second readings if there are holders, so that they have rates.
fn print_once(heap: &Heap) -> Result<()> {
    let mut view = View::of(heap)?;
    view.add(Reading::code(heap)?);
    if [&view.scopes, &view.code].iter().any(|history| !history.ranked(Order::Size).is_empty()) {
        thread::sleep(REFRESH);
        view.add(Reading::figures(heap)?);
        view.add(Reading::code(heap)?);
    }
    screen::lines(&view, PRINTED_LINES).into_iter().try_for_each(|(_, text)| say(text))?;
    if view.status.sampling.is_none() {
        say("")?;
        say(heap.sampling_hint())?;
    }
    Ok(())
}

/// Talks to the process, on a thread of its own so that keys work while it is slow to answer.
fn keep_reading(
    target: Target,
    mut heap: Heap,
    requests: &Receiver<&str>,
    readings: &Sender<Result<Reading>>,
) {
    let mut code_is_due = Instant::now();
    loop {
        let start = Instant::now();
        if start >= code_is_due {
            drop(readings.send(Reading::code(&heap)));
            code_is_due = start + start.elapsed() * REST_FACTOR;
        }
        let changed = match requests.recv_timeout(REFRESH) {
            Ok(request) => heap.request(request).map(drop),
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        // A process that has become another program has a new socket.
        let figures = Reading::figures(&heap).or_else(|_| {
            (heap, _) = target.choose()?;
            Reading::figures(&heap)
        });
        drop(readings.send(changed.and(figures)));
    }
}

/// Shows readings until a key or a signal ends it, or the process does.
fn watch(target: Target, heap: Heap) -> Result<()> {
    let mut view = View::of(&heap)?;
    let (to_reader, requests) = mpsc::channel();
    let (from_reader, readings) = mpsc::channel();
    thread::spawn(move || keep_reading(target, heap, &requests, &from_reader));
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let mut terminal = Terminal::open()?;
    let mut problem = None;
    while !is_signalled.load(Relaxed) {
        for reading in readings.try_iter() {
            problem = reading.map(|reading| view.add(reading)).err();
        }
        if problem.is_some() && Process::find(view.process.id).is_err() {
            drop(terminal);
            note(format_args!("process {} has ended", view.process.id));
            break;
        }
        let (request, hint) = match view.status.sampling {
            Some(_) => ("stop", "s stop sampling"),
            None => ("start", "s start sampling, to see the code that allocates from now on"),
        };
        let footer = match &problem {
            Some(problem) => (Tone::Alarm, format!("q quit  {problem:#}")),
            None => (Tone::Title, format!("q quit  {hint}")),
        };
        terminal.draw(|height| screen::lines(&view, height), footer)?;
        match terminal.next_key(INPUT_PERIOD)? {
            Some(Key::Quit) => break,
            Some(Key::SwitchSampling) => to_reader.send(request)?,
            None => {}
        }
    }
    Ok(())
}

pub fn show(options: &Options) -> Result<()> {
    let heap = options.target.find()?;
    let has_terminal = io::stdout().is_terminal() && io::stdin().is_terminal();
    let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
    if has_terminal && !is_dumb && !options.once {
        watch(options.target, heap)
    } else {
        print_once(&heap)
    }
}
