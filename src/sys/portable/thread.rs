//! Threads. A waiter polls, since the standard library's ways to block may allocate.

use core::cell::RefCell;
use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use arrayvec::ArrayVec;

use crate::sys::thread_slot;

/// The pauses grow, so that a short wait ends soon and an idle thread seldom wakes.
pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) {
    const LONGEST_PAUSE: Duration = Duration::from_millis(20);
    // The word may have changed and changed back, so the caller looks for itself now and then.
    const LONGEST_WAIT: Duration = Duration::from_secs(1);
    let mut left = timeout.unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT);
    let mut pause = Duration::from_micros(50);
    while word.load(Relaxed) == expected && !left.is_zero() {
        sleep(pause.min(left));
        left = left.saturating_sub(pause);
        pause = LONGEST_PAUSE.min(pause + pause / 4);
    }
}

pub(crate) fn sleep(time: Duration) {
    if super::HAS_HOST {
        std::thread::sleep(time);
    }
}

pub(crate) fn futex_wake(_word: &AtomicU32, _threads: i32) {}

pub(crate) fn heavy_fence() -> bool {
    false
}

pub(crate) fn prepare_heavy_fence() -> bool {
    false
}

static OWN_THREADS: AtomicU32 = AtomicU32::new(0);

pub(crate) fn spawn(name: &'static CStr, body: extern "C" fn()) -> bool {
    let count_out = || _ = OWN_THREADS.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
    OWN_THREADS.fetch_add(1, Relaxed);
    // Without a size, `spawn` would take the environment's lock, which our caller may hold.
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let thread = thread.name(name.to_string_lossy().into()).spawn(move || (body(), count_out()));
    thread.inspect_err(|_| count_out()).is_ok()
}

pub(crate) fn own_threads() -> usize {
    OWN_THREADS.load(Relaxed) as usize
}

pub(crate) fn forget_own_threads() {
    OWN_THREADS.store(0, Relaxed);
}

type OnExit = extern "C" fn(*mut c_void);

pub(crate) struct ExitHook(OnExit);

impl ExitHook {
    pub(crate) fn new(on_exit: OnExit) -> Option<Self> {
        Some(Self(on_exit))
    }

    pub(crate) fn arm(&self) -> bool {
        struct Armed(RefCell<ArrayVec<OnExit, 4>>);
        impl Drop for Armed {
            fn drop(&mut self) {
                self.0.get_mut().iter().for_each(|on_exit| on_exit(core::ptr::null_mut()));
            }
        }
        std::thread_local! {
            static ARMED: Armed = const { Armed(RefCell::new(ArrayVec::new_const())) };
        }
        ARMED.try_with(|armed| armed.0.borrow_mut().try_push(self.0).is_ok()).unwrap_or(false)
    }
}

/// Threads are numbered from 1 as they first ask.
pub(crate) fn thread_id() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    thread_slot!(Number);
    if Number::get() == 0 {
        Number::set(LAST.fetch_add(1, Relaxed).wrapping_add(1) as usize);
    }
    Number::get() as u32
}

pub(crate) fn thread_token() -> usize {
    thread_id() as usize
}

pub(crate) fn thread_name(_id: u32) -> Option<String> {
    None
}
