//! Threads and futexes. Time passes only when every thread is asleep: then the first timeout ends
//! its wait. With no timeout to come, loom reports a deadlock.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;
use std::rc::Rc;

use super::sync::AtomicU32;
use super::{World, world};

/// In words.
const STACK: usize = 64 << 10;

pub(super) struct Thread {
    pub(super) cpu: usize,
    pub(super) on_exit: Vec<extern "C" fn(*mut core::ffi::c_void)>,
    state: State,
}

enum State {
    Running,
    Asleep { word: usize, timeout: Option<Duration>, since: Duration, thread: loom::thread::Thread },
    Exited,
}

loom::thread_local!(static NUMBER: Cell<usize> = Cell::new(0));

pub(super) fn current() -> usize {
    NUMBER.with(Cell::get)
}

/// A thread of a model.
pub struct Handle<T>(Rc<(AtomicU32, Cell<Option<T>>)>);

impl<T> Handle<T> {
    /// Waits until the thread has exited.
    pub fn join(self) -> T {
        let (has_exited, result) = &*self.0;
        while has_exited.compare_exchange(1, 1, Acquire, Acquire).is_err() {
            futex_wait(has_exited, 0, None);
        }
        result.take().expect("the thread has returned")
    }
}

/// Starts a thread that is confined to `cpu`.
pub fn spawn_on<T: 'static>(cpu: usize, body: impl FnOnce() -> T + 'static) -> Handle<T> {
    let shared = Rc::new((AtomicU32::new(0), Cell::new(None)));
    let number = world(|world| {
        world.kept.push(shared.clone());
        world.threads.push(Thread { cpu, on_exit: Vec::new(), state: State::Running });
        world.threads.len() - 1
    });
    let handle = Handle(shared.clone());
    let run = OnOneThread(move || {
        NUMBER.with(|own| own.set(number));
        shared.1.set(Some(body()));
        while let Some(hook) = world(|world| world.threads[number].on_exit.pop()) {
            hook(core::ptr::null_mut());
        }
        shared.0.store(1, Release);
        futex_wake(&shared.0, 1);
        world(|world| world.stop(number, State::Exited));
    });
    loom::thread::Builder::new()
        .stack_size(STACK)
        .spawn(|| run.call())
        .expect("loom never refuses");
    handle
}

struct OnOneThread<F>(F);

// SAFETY: all of loom's threads run on the test's own.
unsafe impl<F> Send for OnOneThread<F> {}

impl<F: FnOnce()> OnOneThread<F> {
    fn call(self) {
        self.0();
    }
}

impl World {
    fn stop(&mut self, number: usize, state: State) {
        self.threads[number].state = state;
        if self.threads.iter().any(|thread| matches!(thread.state, State::Running)) {
            return;
        }
        let deadline = |(number, thread): (usize, &Thread)| match thread.state {
            State::Asleep { timeout, since, .. } => Some((since + timeout?, timeout?, number)),
            State::Running | State::Exited => None,
        };
        if let Some((time, timeout, first)) =
            self.threads.iter().enumerate().filter_map(deadline).min()
        {
            (self.clock, self.longest_timeout) = (time, self.longest_timeout.max(timeout));
            self.threads[first].wake();
        }
    }
}

impl Thread {
    fn wake(&mut self) {
        if let State::Asleep { thread, .. } = core::mem::replace(&mut self.state, State::Running) {
            thread.unpark();
        }
    }
}

pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    if word.newest() == expected {
        let (number, thread, word) =
            (current(), loom::thread::current(), (&raw const *word).addr());
        world(|world| {
            world.stop(number, State::Asleep { word, timeout, since: world.clock, thread })
        });
        loom::thread::park();
    }
}

pub(crate) fn futex_wake(word: &AtomicU32, threads: i32) {
    // This lets loom try the call before and after a wait.
    word.newest();
    let address = (&raw const *word).addr();
    let waits = |thread: &&mut Thread| matches!(thread.state, State::Asleep { word, .. } if word == address);
    world(|world| {
        world.threads.iter_mut().filter(waits).take(threads as usize).for_each(Thread::wake);
    });
}

/// Sleeps until all other threads have exited, or sleep with no end in sight.
pub fn rest() {
    static NEVER: AtomicU32 = AtomicU32::new(0);
    futex_wait(&NEVER, 0, Some(Duration::from_secs(1 << 20)));
}
