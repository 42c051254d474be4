//! The user's ways to free memory, which an arena runs before it fails a request.

use core::fmt;

use crate::debug::{self, Event, Name};
use crate::error::Cause;
use crate::sys::{self, Lock};
use crate::units::Bytes;

/// How often one request calls a hook that keeps freeing something.
const ROUNDS: usize = 256;

type Hook = Box<dyn Fn(usize) -> usize + Send + Sync>;

#[derive(Default)]
pub(crate) struct Hooks {
    hooks: Vec<(Name, Hook)>,
    /// The threads that are inside a hook. Their own requests run none.
    running: Lock<Vec<usize>>,
}

impl Hooks {
    pub(crate) fn add(
        &mut self,
        name: Name,
        hook: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) {
        self.hooks.push((name, Box::new(hook)));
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
        if self.hooks.is_empty() || !hopeful(&outcome) || self.running.lock().contains(&thread) {
            return outcome;
        }
        self.running.lock().push(thread);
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
