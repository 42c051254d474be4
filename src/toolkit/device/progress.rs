//! How far each stream has come.

use std::sync::Arc;

/// The progress of a stream: a count that only rises, such as a timeline semaphore's value or the
/// number of the last event that has fired. Point 0 has always passed.
///
/// The arena calls it outside its locks, from any thread. If it panics, the process aborts.
pub trait Timeline: Send + Sync {
    /// The latest point up to which the device has finished all work. It should not block.
    fn reached(&self) -> u64;

    /// Blocks until `point` is reached. It should return early if that may never happen, as when the
    /// device is lost or the work is not submitted yet. The memory then stays out of use.
    fn wait(&self, point: u64);
}

impl<T: Timeline + ?Sized> Timeline for Arc<T> {
    fn reached(&self) -> u64 {
        T::reached(self)
    }

    fn wait(&self, point: u64) {
        T::wait(self, point);
    }
}

/// A stream's slot, and which of the streams that have had that slot it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct StreamId {
    slot: u32,
    generation: u32,
}

impl StreamId {
    /// The host runs behind nothing, so all its points have passed.
    pub(super) const HOST: Self = Self { slot: 0, generation: 0 };

    #[inline]
    pub(super) fn slot(self) -> usize {
        self.slot as usize
    }
}

/// A point of a stream, until which the stream may use some memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Fence {
    pub stream: StreamId,
    pub point: u64,
}

impl Fence {
    pub(super) const NONE: Self = Self { stream: StreamId::HOST, point: 0 };

    #[inline]
    pub(super) fn is_none(self) -> bool {
        self.stream.slot == 0
    }
}

struct Slot {
    generation: u32,
    /// The timeline's latest answer.
    reached: u64,
    /// The latest point at which a block was freed.
    freed: u64,
    is_open: bool,
    /// It stays after the stream is closed, until `freed` is reached.
    timeline: Option<Arc<dyn Timeline>>,
}

/// What is known of all streams.
pub(super) struct Progress(Vec<Slot>);

impl Progress {
    pub(super) fn new() -> Self {
        let host =
            Slot { generation: 0, reached: u64::MAX, freed: 0, is_open: true, timeline: None };
        Self(vec![host])
    }

    pub(super) fn open(&mut self, timeline: Arc<dyn Timeline>) -> StreamId {
        let timeline = Some(timeline);
        let mut new = Slot { generation: 0, reached: 0, freed: 0, is_open: true, timeline };
        let is_vacant =
            |it: &Slot| !it.is_open && it.timeline.is_none() && it.generation < u32::MAX;
        let slot = self.0.iter().position(is_vacant).unwrap_or(self.0.len());
        if let Some(old) = self.0.get_mut(slot) {
            new.generation = old.generation + 1;
            *old = new;
        } else {
            self.0.push(new);
        }
        StreamId { slot: slot as u32, generation: self.0[slot].generation }
    }

    pub(super) fn close(&mut self, stream: StreamId) {
        self.0[stream.slot()].is_open = stream == StreamId::HOST;
    }

    /// Takes the timelines of closed streams that have nothing left to wait for.
    pub(super) fn take_finished(&mut self) -> Vec<Arc<dyn Timeline>> {
        let finished = self.0.iter_mut().filter(|it| !it.is_open && it.reached >= it.freed);
        finished.filter_map(|slot| slot.timeline.take()).collect()
    }

    /// How many points are left until `fence` passes.
    #[inline]
    pub(super) fn distance(&self, fence: Fence) -> u64 {
        let slot = &self.0[fence.stream.slot()];
        let is_current = slot.generation == fence.stream.generation;
        if is_current { fence.point.saturating_sub(slot.reached) } else { 0 }
    }

    #[inline]
    pub(super) fn has_passed(&self, fence: Fence) -> bool {
        self.distance(fence) == 0
    }

    #[inline]
    pub(super) fn note_free(&mut self, fence: Fence) {
        let slot = &mut self.0[fence.stream.slot()];
        slot.freed = slot.freed.max(fence.point);
    }

    pub(super) fn note_reached(&mut self, reached: Fence) {
        if !self.has_passed(reached) {
            self.0[reached.stream.slot()].reached = reached.point;
        }
    }

    /// The streams that are open, or may still be using memory.
    pub(super) fn streams(&self) -> impl Iterator<Item = StreamId> {
        let active = (0..).zip(&self.0).filter(|(_, it)| it.timeline.is_some());
        active.map(|(slot, it)| StreamId { slot, generation: it.generation })
    }

    /// The latest fence of each stream, where it has not been seen to pass.
    pub(super) fn outstanding(&self) -> impl Iterator<Item = (Fence, Arc<dyn Timeline>)> {
        let behind = (0..).zip(&self.0).filter(|(_, it)| it.reached < it.freed);
        behind.filter_map(|(slot, it)| {
            let stream = StreamId { slot, generation: it.generation };
            Some((Fence { stream, point: it.freed }, it.timeline.clone()?))
        })
    }
}
