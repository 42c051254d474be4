//! A back end of any type, held without the global allocator.

use core::fmt;
use core::ops::Deref;

use allocator_api2::boxed::Box;

use crate::backend::Backend;
use crate::sys::Pages;

/// What a [`Factory`](super::Factory) builds. It lives in pages of its own.
pub struct OwnedBackend(Box<dyn Backend, Pages>);

impl OwnedBackend {
    /// Takes `backend` over. `None` if there is no memory for it, or it is aligned beyond a page.
    pub fn new(backend: impl Backend + 'static) -> Option<Self> {
        let boxed = Box::try_new_in(backend, Pages).ok()?;
        Some(Self(allocator_api2::unsize_box!(boxed)))
    }

    /// Keeps the back end for the rest of the process.
    pub fn leak(self) -> &'static dyn Backend {
        Box::leak(self.0)
    }
}

impl Deref for OwnedBackend {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Debug for OwnedBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedBackend").field(&self.stats()).finish()
    }
}
