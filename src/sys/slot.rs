//! One word per thread, with no destructor and no lazy set-up.

/// Declares a type with `get()` and `set()` for a `usize` of this thread's own. The word starts as
/// zero, or as the address of a static. No two slots have the same name.
macro_rules! thread_slot {
    ($(#[$doc:meta])* $visibility:vis $name:ident $(= $initial:path)?) => {
        $(#[$doc])*
        $visibility struct $name;

        const _: () = {
            std::thread_local! {
                static WORD: core::cell::Cell<*const ()> = const {
                    let choices = [$((&raw const $initial).cast(),)? core::ptr::null()];
                    core::cell::Cell::new(choices[0])
                };
            }

            impl $name {
                #[inline(always)]
                pub(crate) fn get() -> usize {
                    WORD.try_with(|word| word.get() as usize).unwrap_or(0)
                }

                #[inline(always)]
                pub(crate) fn set(value: usize) {
                    let _ = WORD.try_with(|word| word.set(value as *const ()));
                }
            }
        };
    };
}

pub(crate) use thread_slot;
