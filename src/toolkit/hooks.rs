//! The user's ways to free memory, which an arena runs before it fails a request.

use core::fmt;

use crate::base::debug::{self, Event, Name};
use crate::base::units::Bytes;
use crate::sys::{self, Lock, Pages};
use crate::toolkit::error::Cause;

/// How often one request calls a hook that keeps freeing something.
const ROUNDS: usize = 256;

type Hook = Box<dyn Fn(usize) -> usize + Send + Sync>;

pub(crate) struct Hooks {
    hooks: Vec<(Name, Hook)>,
    /// The threads that are inside a hook. Their own requests run none. The list is not on the
    /// global heap, which may live in this very arena.
    running: Lock<allocator_api2::vec::Vec<usize, Pages>>,
}

impl Default for Hooks {
    fn default() -> Self {
        Self { hooks: Vec::new(), running: Lock::new(allocator_api2::vec::Vec::new_in(Pages)) }
    }
}

impl Hooks {
    pub(crate) fn add(
        &mut self,
        name: Name,
        hook: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) {
        self.hooks.push((name, Box::new(hook)));
        // When the hooks are needed, the system may have no page left.
        let _ = self.running.get_mut().try_reserve(512);
    }

    /// Notes that `thread` is inside a hook. False if it is already, or if there is no room.
    fn enter(&self, thread: usize) -> bool {
        let mut running = self.running.lock();
        let enters = !running.contains(&thread) && running.try_reserve(1).is_ok();
        running.extend(enters.then_some(thread));
        enters
    }

    /// Makes `attempt`, and again after each call to a hook, until one succeeds.
    pub(crate) fn persist<T>(
        &self,
        size: usize,
        attempt: impl Fn() -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let hopeful = |outcome: &Result<T, Cause>| outcome.as_ref().is_err_and(Cause::is_temporary);
        let mut outcome = attempt();
        let thread = sys::thread_token();
        if self.hooks.is_empty() || !hopeful(&outcome) || !self.enter(thread) {
            return outcome;
        }
        for (pass, hook) in &self.hooks {
            let (began, mut total) = (sys::now(), 0usize);
            for _ in 0..ROUNDS {
                let freed = sys::abort_on_panic(|| hook(size));
                total = total.saturating_add(freed);
                outcome = attempt();
                if freed == 0 || !hopeful(&outcome) {
                    break;
                }
            }
            let (cause, freed, took) = ("an arena is full", Bytes(total), sys::now() - began);
            debug::emit(Event::PassRan { pass: *pass, cause, freed, took });
            if !hopeful(&outcome) {
                break;
            }
        }
        self.running.lock().retain(|&other| other != thread);
        outcome
    }
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.hooks.iter().map(|(name, _)| name)).finish()
    }
}
