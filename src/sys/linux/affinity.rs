//! The CPUs that threads may run on.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use super::filter::Restricted;
use super::{Errno, checked};
use crate::sys::Scratch;

/// Linux numbers its CPUs below this.
pub(crate) const CPU_LIMIT: usize = 8192;
const WORDS: usize = CPU_LIMIT / 64;

// SAFETY: zeroes are an empty mask.
static WIDE_MASK: Scratch<[u64; WORDS]> = unsafe { Scratch::zeroed() };

/// Shows `visit` the mask of a thread, or of this one for 0. Words past its end are zero.
fn with_mask<R>(thread: libc::pid_t, mut visit: impl FnMut(&[u64]) -> R) -> Result<R, Errno> {
    let mut read_into = |mask: &mut [u64]| {
        let (size, start) = (size_of_val(mask), mask.as_mut_ptr());
        // SAFETY: the kernel writes at most `size` bytes, and returns how many.
        let get = || unsafe { libc::syscall(libc::SYS_sched_getaffinity, thread, size, start) };
        checked(get).map(|written| visit(&mask[..written as usize / 8]))
    };
    match read_into(&mut [0; 16]) {
        // The machine can have more than 1,024 CPUs.
        Err(Errno(libc::EINVAL)) => WIDE_MASK.with(|mask| read_into(mask))?,
        result => result,
    }
}

/// Whether `test` holds for every CPU that this thread may run on. False if the kernel will not say.
pub(crate) fn all_allowed_cpus(mut test: impl FnMut(usize) -> bool) -> bool {
    let all = with_mask(0, |mask| {
        let mut words = mask.iter().enumerate().filter(|(_, word)| **word != 0);
        words.all(|(at, word)| (0..64).all(|bit| word >> bit & 1 == 0 || test(at * 64 + bit)))
    });
    all == Ok(true)
}

super::at_load!(note_mask);

extern "C" fn note_mask() {
    mask_at_load();
}

/// The first thread's mask when this code was loaded. It is empty if the kernel would not say.
fn mask_at_load() -> &'static [AtomicU64; WORDS] {
    static MASK: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];
    static IS_READ: AtomicBool = AtomicBool::new(false);
    // Another library's constructor may come here before ours.
    if !IS_READ.load(Acquire) {
        let _ = with_mask(std::process::id() as libc::pid_t, |mask| {
            MASK.iter().zip(mask).for_each(|(word, &bits)| word.store(bits, Relaxed));
        });
        IS_READ.store(true, Release);
    }
    &MASK
}

/// Whether the process could use `cpu` when this code was loaded.
pub(crate) fn was_allowed_at_load(cpu: usize) -> bool {
    mask_at_load().get(cpu / 64).is_some_and(|word| word.load(Relaxed) >> (cpu % 64) & 1 == 1)
}

/// Lets this thread run on those CPUs for which `is_wanted` holds, and on no others.
pub(crate) fn set_affinity(is_wanted: impl Fn(usize) -> bool) -> Result<(), Errno> {
    Restricted::SetAffinity.check()?;
    WIDE_MASK.with(|mask| {
        for (at, word) in mask.iter_mut().enumerate() {
            *word = (0..64).map(|bit| u64::from(is_wanted(at * 64 + bit)) << bit).sum();
        }
        // SAFETY: the kernel only reads the mask.
        checked(|| unsafe { libc::sched_setaffinity(0, size_of_val(mask), mask.as_ptr().cast()) })
            .map(drop)
    })?
}

/// Whether a filter might kill this thread for changing its affinity.
#[cfg(feature = "hwloc")]
pub(crate) fn forbids_affinity() -> bool {
    Restricted::SetAffinity.check().is_err()
}

/// Gives a thread that has inherited this one's mask the mask that the process had at load.
///
/// # Safety
/// `thread` is running, and does not end before this returns.
pub(super) unsafe fn restore_affinity(thread: libc::pthread_t) {
    let wanted = mask_at_load();
    let is_same = |mask: &[u64]| mask.iter().zip(wanted).all(|(&a, b)| a == b.load(Relaxed));
    if with_mask(0, is_same) == Ok(false) && Restricted::SetAffinity.is_known_safe() {
        // SAFETY: the caller keeps `thread` alive, and the kernel only reads the mask.
        unsafe { libc::pthread_setaffinity_np(thread, WORDS * 8, wanted.as_ptr().cast()) };
    }
}
