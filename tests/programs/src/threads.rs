//! The programs' own threads. Their stacks are small, so that thousands fit.

use std::sync::mpsc;
use std::thread::{self, Builder, JoinHandle};
use std::time::Duration;

use crate::KIB;
use crate::heap::Block;

fn builder() -> Builder {
    Builder::new().stack_size(160 * KIB)
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    builder().spawn(work).unwrap()
}

/// Runs `work` on `count` new threads, and waits until they have exited.
pub fn on_threads(count: usize, work: impl Fn(usize) + Sync) {
    let work = &work;
    thread::scope(|scope| {
        let start = |index| builder().spawn_scoped(scope, move || work(index)).unwrap();
        let threads: Vec<_> = (0..count).map(start).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// Repeats `step` on a new thread, with short pauses, until the process ends.
pub fn keep_doing(mut step: impl FnMut() + Send + 'static) {
    spawn(move || {
        loop {
            step();
            thread::sleep(Duration::from_micros(40));
        }
    });
}

/// Starts a thread that runs `work` and then sleeps for good. Returns the result.
pub fn park_after<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    spawn(move || {
        sender.send(work()).unwrap();
        loop {
            thread::park();
        }
    });
    receiver.recv().unwrap()
}

/// Makes this a process with two threads that have allocated.
pub fn add_idle_thread() {
    park_after(|| drop(Block::filled(24)));
}

/// Waits for `condition`. The deadline only keeps a failure from hanging.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let holds = (0..500).any(|_| {
        thread::sleep(Duration::from_millis(20));
        condition()
    });
    assert!(holds, "never happened: {what}");
}
