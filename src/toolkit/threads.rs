//! A set of threads that takes no memory, and can only say whether it has others than the caller.

use crate::sys;

/// A thread may be in it several times over.
#[derive(Default)]
pub(crate) struct Threads {
    count: usize,
    sum_of_tokens: usize,
}

impl Threads {
    pub(crate) const NONE: Self = Self { count: 0, sum_of_tokens: 0 };

    pub(crate) fn enter(&mut self) {
        self.count += 1;
        self.sum_of_tokens = self.sum_of_tokens.wrapping_add(sys::thread_token());
    }

    /// It does nothing in a forked child that has emptied the set since.
    pub(crate) fn leave(&mut self) {
        if self.any() {
            self.count -= 1;
            self.sum_of_tokens = self.sum_of_tokens.wrapping_sub(sys::thread_token());
        }
    }

    pub(crate) fn any(&self) -> bool {
        self.count > 0
    }

    pub(crate) fn others(&self) -> bool {
        self.sum_of_tokens != self.count.wrapping_mul(sys::thread_token())
    }
}
