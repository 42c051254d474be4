//! The functions of `nodalloc.h`.

/// Exports them.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_extensions {
    () => {};
}
