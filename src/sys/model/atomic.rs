//! loom's atomics behind types that can be `const`, zeroed or copied, as the real ones are.
//!
//! A value holds only its first contents. Its address picks one of the run's loom atomics, which
//! holds the difference. Those are made before any thread starts, so that all may use them.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{self, *};
use std::collections::HashMap;
use std::rc::Rc;

use loom::sync::atomic::AtomicUsize as Modelled;

use super::world;

pub(super) struct Pool {
    unused: Vec<Rc<Modelled>>,
    by_address: HashMap<usize, Rc<Modelled>>,
}

impl Pool {
    pub(super) fn new(len: usize) -> Self {
        let unused = (0..len).map(|_| Rc::default()).collect();
        Self { unused, by_address: HashMap::with_capacity(len) }
    }
}

pub(super) fn at(address: usize) -> Rc<Modelled> {
    world(|world| {
        let Pool { unused, by_address } = &mut world.atomics;
        let next = || unused.pop().expect("the machine needs more atomics");
        by_address.entry(address).or_insert_with(next).clone()
    })
}

pub(crate) trait Word: Copy {
    fn to_word(self) -> usize;
    fn from_word(word: usize) -> Self;
}

macro_rules! words {
    ($([$($generics:tt)*] $type:ty = $from_word:expr;)*) => {$(
        impl<$($generics)*> Word for $type {
            fn to_word(self) -> usize {
                self as usize
            }
            fn from_word(word: usize) -> Self {
                $from_word(word)
            }
        }
    )*};
}

words! {
    [] bool = |word| word != 0;
    [] u16 = |word| word as u16;
    [] u32 = |word| word as u32;
    [] usize = |word| word;
    [T] *mut T = |word| word as *mut T;
}

/// The cell keeps the compiler from giving two equal statics one address.
#[derive(Default)]
pub(crate) struct Atomic<T>(UnsafeCell<T>);

// SAFETY: nothing writes the field.
unsafe impl<T> Sync for Atomic<T> {}
// SAFETY: as the real atomics.
unsafe impl<T> Send for Atomic<T> {}

impl<T: Word> Atomic<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    fn first(&self) -> usize {
        // SAFETY: nothing writes the field.
        unsafe { *self.0.get() }.to_word()
    }

    fn modelled(&self) -> Rc<Modelled> {
        at(core::ptr::from_ref(self).addr())
    }

    fn encode(&self, value: T) -> usize {
        value.to_word() ^ self.first()
    }

    fn decode(&self, word: usize) -> T {
        T::from_word(word ^ self.first())
    }

    pub(crate) fn load(&self, order: Ordering) -> T {
        self.decode(self.modelled().load(order))
    }

    /// loom leaves a plain store unordered with another thread's swap, so that an open lock could
    /// read as held for ever. A swap that acquires nothing gives all stores one order.
    pub(crate) fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    pub(crate) fn swap(&self, value: T, order: Ordering) -> T {
        self.decode(self.modelled().swap(self.encode(value), order))
    }

    pub(crate) fn compare_exchange(
        &self,
        old: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        let [old, new] = [old, new].map(|value| self.encode(value));
        let found = self.modelled().compare_exchange(old, new, success, failure);
        found.map(|word| self.decode(word)).map_err(|word| self.decode(word))
    }

    pub(crate) fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let change = |word| change(self.decode(word)).map(|value| self.encode(value));
        let found = self.modelled().fetch_update(success, failure, change);
        found.map(|word| self.decode(word)).map_err(|word| self.decode(word))
    }

    pub(crate) fn fetch_add(&self, amount: T, order: Ordering) -> T {
        // The difference from zero is the value itself.
        assert_eq!(self.first(), 0, "counters start at zero");
        T::from_word(self.modelled().fetch_add(amount.to_word(), order))
    }

    pub(crate) fn fetch_sub(&self, amount: T, order: Ordering) -> T {
        self.fetch_add(T::from_word(amount.to_word().wrapping_neg()), order)
    }

    pub(crate) fn fetch_and(&self, mask: T, order: Ordering) -> T {
        let masked = |value: T| Some(T::from_word(value.to_word() & mask.to_word()));
        self.fetch_update(order, Relaxed, masked).unwrap_or_else(|value| value)
    }

    /// The newest value, as the kernel reads a futex.
    pub(super) fn newest(&self) -> T {
        self.decode(self.modelled().fetch_add(0, Relaxed))
    }
}
