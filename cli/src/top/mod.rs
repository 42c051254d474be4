//! `nodalloc top`: a process's memory, live.

mod history;
mod screen;
mod terminal;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::client::{Heap, Target};
use crate::discovery::Process;
use crate::output::{note, say};
use crate::status::{Holders, Status};
use history::History;
use screen::Tone;
use terminal::Terminal;

const REFRESH: Duration = Duration::from_secs(1);
/// Naming the holders costs the process time, so we rest this many times as long as it took.
const REST_FACTOR: u32 = 20;
/// How soon a key or a new reading shows.
const INPUT_PERIOD: Duration = Duration::from_millis(100);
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

struct Reading {
    process: Process,
    status: Status,
    holders: Option<(Instant, Holders)>,
}

fn read(heap: &Heap, with_holders: bool) -> Result<Reading> {
    let (time, status) = (Instant::now(), heap.status()?);
    let holders = with_holders.then(|| heap.holders()).transpose()?.map(|holders| (time, holders));
    Ok(Reading { process: Process::find(heap.process.id)?, status, holders })
}

/// Takes a second reading if there are holders, so that they have rates.
fn print_once(heap: &Heap) -> Result<()> {
    let mut history = History::default();
    let mut reading = read(heap, true)?;
    let is_empty = |holders: &Holders| holders.scopes.is_empty() && holders.code.is_empty();
    if let Some((time, holders)) = reading.holders.take().filter(|it| !is_empty(&it.1)) {
        history.add(time, holders);
        thread::sleep(REFRESH);
        reading = read(heap, true)?;
    }
    reading.holders.into_iter().for_each(|(time, holders)| history.add(time, holders));
    let lines = screen::lines(&reading.process, &reading.status, &history, PRINTED_LINES);
    lines.into_iter().try_for_each(|(_, text)| say(text))?;
    if reading.status.sampling.is_none() {
        say("")?;
        say(heap.sampling_hint())?;
    }
    Ok(())
}

/// Talks to the process, on a thread of its own so that keys work while it is slow to answer.
fn keep_reading(heap: &Heap, requests: &Receiver<&str>, readings: &Sender<Result<Reading>>) {
    let mut holders_due = Instant::now();
    let mut request = None;
    loop {
        let start = Instant::now();
        let done = request.map(|request| heap.request(request)).transpose();
        let reading = done.and_then(|_| read(heap, start >= holders_due));
        if start >= holders_due {
            holders_due = start + start.elapsed() * REST_FACTOR;
        }
        drop(readings.send(reading));
        request = match requests.recv_timeout(REFRESH) {
            Err(RecvTimeoutError::Disconnected) => return,
            received => received.ok(),
        };
    }
}

/// Shows readings until a key or a signal ends it, or the process does.
fn watch(heap: Heap) -> Result<()> {
    let (mut process, mut status) = (heap.process.clone(), heap.status()?);
    let (to_reader, requests) = mpsc::channel();
    let (from_reader, readings) = mpsc::channel();
    thread::spawn(move || keep_reading(&heap, &requests, &from_reader));
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
    }
    let terminal = Terminal::open()?;
    let (mut history, mut problem, mut is_stale) = (History::default(), None, true);
    while !is_signalled.load(Relaxed) {
        for reading in readings.try_iter() {
            is_stale = true;
            problem = reading.as_ref().err().map(|error| format!("q quit  {error:#}"));
            if let Ok(reading) = reading {
                (process, status) = (reading.process, reading.status);
                reading.holders.into_iter().for_each(|(time, holders)| history.add(time, holders));
            } else if Process::find(process.id).is_err() {
                drop(terminal);
                note(format_args!("process {} has ended", process.id));
                return Ok(());
            }
        }
        let (request, keys) = match status.sampling {
            Some(_) => ("stop", "q quit  s stop sampling"),
            None => {
                ("start", "q quit  s start sampling, to see the code that allocates from now on")
            }
        };
        if std::mem::take(&mut is_stale) {
            let footer =
                problem.clone().map_or((Tone::Title, keys.to_owned()), |it| (Tone::Alarm, it));
            terminal.draw(|height| screen::lines(&process, &status, &history, height), footer)?;
        }
        if event::poll(INPUT_PERIOD)? {
            is_stale = true;
            let Event::Key(key) = event::read()? else { continue };
            match key.code {
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => break,
                KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Char('s' | 'S') => to_reader.send(request)?,
                _ => {}
            }
        }
    }
    Ok(())
}

pub fn show(options: &Options) -> Result<()> {
    let heap = options.target.find()?;
    let has_terminal = io::stdout().is_terminal() && io::stdin().is_terminal();
    let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
    if has_terminal && !is_dumb && !options.once { watch(heap) } else { print_once(&heap) }
}
