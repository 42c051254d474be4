//! Shows every region of a source to visitors. A device may hold the pages of a region that a
//! visitor has seen, so such a source neither discards pages nor lets a block span two regions.

use std::sync::Arc;

use super::{Capabilities, HostSource, Refusal, Source};
use crate::base::units::NodeId;

/// A region, as a [`Visitor`] sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Region {
    /// Where it starts.
    pub address: usize,
    /// Its length in bytes.
    pub size: usize,
    /// Its node, if the source has one.
    pub node: Option<NodeId>,
}

/// Sees each region once before it is used and once after, to pin or register it. It runs outside
/// the allocator's locks and may allocate. If it panics, the process aborts.
///
/// A slice, array or `Vec` of visitors is a visitor: they see a new region in order, and one that is
/// leaving in reverse.
pub trait Visitor: Send + Sync {
    /// A region has been mapped. After a refusal it is released, without a call to `on_release`.
    fn on_acquire(&self, region: Region) -> Result<(), Refusal>;

    /// A region is about to be released.
    fn on_release(&self, region: Region);

    /// True for a list without visitors, which costs the source none of its capabilities.
    fn is_empty(&self) -> bool {
        false
    }
}

impl<V: Visitor> Visitor for [V] {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        self.iter().enumerate().try_for_each(|(accepted, visitor)| {
            visitor.on_acquire(region).inspect_err(|_| self[..accepted].on_release(region))
        })
    }

    fn on_release(&self, region: Region) {
        self.iter().rev().for_each(|visitor| visitor.on_release(region));
    }

    fn is_empty(&self) -> bool {
        self.iter().all(Visitor::is_empty)
    }
}

macro_rules! forward_visitor {
    ($([$($generics:tt)*] $holder:ty => $held:ty;)*) => {$(
        impl<$($generics)*> Visitor for $holder {
            fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
                <$held as Visitor>::on_acquire(self, region)
            }
            fn on_release(&self, region: Region) {
                <$held as Visitor>::on_release(self, region);
            }
            fn is_empty(&self) -> bool {
                <$held as Visitor>::is_empty(self)
            }
        }
    )*};
}

forward_visitor! {
    [V: Visitor + ?Sized] &V => V;
    [V: Visitor + ?Sized] Box<V> => V;
    [V: Visitor + ?Sized] Arc<V> => V;
    [V: Visitor] Vec<V> => [V];
    [V: Visitor, const N: usize] [V; N] => [V];
}

/// A source whose regions a [`Visitor`] sees. None of their pages is released before the visitor
/// has let go, and no block spans two of them.
#[derive(Clone, Debug)]
pub struct Visited<S, V = &'static [&'static dyn Visitor]> {
    source: S,
    visitor: V,
}

impl<S: Source, V: Visitor> Visited<S, V> {
    /// Shows the regions of `source` to `visitor`.
    pub const fn new(source: S, visitor: V) -> Self {
        Self { source, visitor }
    }

    /// The visitor.
    pub fn visitor(&self) -> &V {
        &self.visitor
    }

    fn region(&self, address: usize, size: usize) -> Region {
        Region { address, size, node: self.source.node() }
    }
}

impl<S: Source, V: Visitor> Source for Visited<S, V> {
    fn acquire(&self, size: usize, align: usize) -> Result<usize, Refusal> {
        let address = self.source.acquire(size, align)?;
        if let Err(refusal) = self.visitor.on_acquire(self.region(address, size)) {
            // SAFETY: the region was acquired just now, and nobody else has it.
            unsafe { self.source.release(address, size, align) };
            return Err(refusal);
        }
        Ok(address)
    }

    unsafe fn release(&self, address: usize, size: usize, align: usize) {
        self.visitor.on_release(self.region(address, size));
        // SAFETY: the region is one of `source`, and the caller and the visitor have let go.
        unsafe { self.source.release(address, size, align) }
    }

    fn granularity(&self) -> usize {
        self.source.granularity()
    }

    fn capabilities(&self) -> Capabilities {
        let all = self.source.capabilities();
        if self.visitor.is_empty() {
            return all;
        }
        Capabilities { huge_page_advice: all.huge_page_advice, ..Capabilities::default() }
    }

    fn is_anonymous(&self) -> bool {
        self.visitor.is_empty() && self.source.is_anonymous()
    }

    fn counts_towards_limits(&self) -> bool {
        self.source.counts_towards_limits()
    }

    fn capacity(&self) -> Option<usize> {
        self.source.capacity()
    }

    fn node(&self) -> Option<NodeId> {
        self.source.node()
    }

    unsafe fn discard(&self, address: usize, size: usize) -> bool {
        // SAFETY: the range is inside regions of `source`, and no visitor holds its pages.
        self.visitor.is_empty() && unsafe { self.source.discard(address, size) }
    }

    fn advise_huge(&self, address: usize, size: usize, huge: bool) {
        self.source.advise_huge(address, size, huge);
    }

    fn plan(&mut self, limit: Option<usize>) -> Option<usize> {
        if self.visitor.is_empty() { self.source.plan(limit) } else { None }
    }

    unsafe fn acquire_at(&self, address: usize, size: usize) -> Result<(), Refusal> {
        // SAFETY: the caller's plan is that of `source`, which `plan` asks only without visitors.
        unsafe { self.source.acquire_at(address, size) }
    }
}

// SAFETY: the regions are those of `S`, and the capabilities are some of its own.
unsafe impl<S: HostSource, V: Visitor> HostSource for Visited<S, V> {}
