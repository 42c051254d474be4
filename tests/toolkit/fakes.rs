//! Sources that misbehave on request, and keep accounts.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nodalloc::Source;
use nodalloc::source::{Capabilities, HostSource, Mapped, Refusal};

/// What a [`Scripted`] source is asked to do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Acquire(usize),
    Discard,
    Release,
    Advise(bool),
}

/// Real mappings. `allows` sees each call first, with its number, and can refuse or delay it.
/// Dropping the source checks that every region came back.
pub struct Scripted<F> {
    inner: Mapped,
    allows: F,
    pub merges: bool,
    pub page: usize,
    pub calls: AtomicUsize,
    live: Mutex<BTreeMap<usize, usize>>,
}

pub fn scripted<F: Fn(usize, Call) -> bool + Send + Sync>(allows: F) -> Scripted<F> {
    let inner = Mapped::new();
    let page = inner.granularity();
    Scripted { inner, allows, merges: true, page, calls: 0.into(), live: Mutex::default() }
}

impl<F: Fn(usize, Call) -> bool> Scripted<F> {
    fn allows(&self, call: Call) -> bool {
        (self.allows)(self.calls.fetch_add(1, SeqCst), call)
    }

    fn admit(
        &self,
        size: usize,
        map: impl FnOnce() -> Result<usize, Refusal>,
    ) -> Result<usize, Refusal> {
        let address =
            if self.allows(Call::Acquire(size)) { map() } else { Err(Refusal::new("scripted")) }?;
        assert_eq!(self.live.lock().unwrap().insert(address, size), None);
        Ok(address)
    }
}

impl<F: Fn(usize, Call) -> bool + Send + Sync> Source for Scripted<F> {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        self.admit(size, || self.inner.acquire(size, align))
    }

    unsafe fn acquire_at(&self, address: usize, size: usize) -> Result<(), Refusal> {
        // SAFETY: the caller's plan is that of `inner`, and the range is vacant.
        self.admit(size, || unsafe { self.inner.acquire_at(address, size) }.map(|()| address))
            .map(drop)
    }

    unsafe fn release(&self, address: usize, size: usize, align: usize) {
        self.allows(Call::Release);
        assert_eq!(self.live.lock().unwrap().remove(&address), Some(size));
        // SAFETY: the region is one of `inner`, and the caller gives it up.
        unsafe { self.inner.release(address, size, align) }
    }

    unsafe fn discard(&self, address: usize, size: usize) -> bool {
        assert!((address | size).is_multiple_of(self.page), "a misaligned discard");
        // SAFETY: the range is inside regions of `inner`, and its contents are not needed.
        self.allows(Call::Discard) && unsafe { self.inner.discard(address, size) }
    }

    fn advise_huge(&self, _address: usize, _size: usize, huge: bool) {
        self.allows(Call::Advise(huge));
    }

    fn granularity(&self) -> usize {
        self.page
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { merges: self.merges, ..self.inner.capabilities() }
    }

    fn is_anonymous(&self) -> bool {
        self.inner.is_anonymous()
    }

    fn plan(&mut self, limit: Option<usize>) -> Option<usize> {
        self.inner.plan(limit)
    }
}

// SAFETY: the regions are those of `Mapped`.
unsafe impl<F: Fn(usize, Call) -> bool + Send + Sync> HostSource for Scripted<F> {}

impl<F> Drop for Scripted<F> {
    fn drop(&mut self) {
        let live = self.live.get_mut().unwrap();
        assert!(live.is_empty() || std::thread::panicking(), "regions have leaked: {live:x?}");
    }
}

/// Hands out numbers that are nobody's addresses, from `next` up, and declares no capability.
pub struct Device {
    pub next: AtomicUsize,
}

impl Default for Device {
    fn default() -> Self {
        Self { next: (usize::MAX / 2 + 1).into() }
    }
}

impl Source for Device {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let end = |next: usize| next.next_multiple_of(align).checked_add(size);
        let next = self.next.fetch_update(SeqCst, SeqCst, end);
        next.map(|next| next.next_multiple_of(align)).map_err(|_| Refusal::new("out of numbers"))
    }

    unsafe fn release(&self, _address: usize, _size: usize, _align: usize) {}
}

/// `count` blocks of `size` that free themselves.
pub fn leases<A: nodalloc::Arena>(
    arena: &A,
    count: usize,
    size: usize,
) -> Vec<nodalloc::Lease<&A>> {
    (0..count).map(|_| lease(arena, size)).collect()
}

#[track_caller]
pub fn lease<A: nodalloc::Arena>(arena: &A, size: usize) -> nodalloc::Lease<&A> {
    nodalloc::Lease::new(arena, size, 1).unwrap()
}
