//! The rules in this module's header, as assertions.

use super::{ChunkId, Chunks, Kind, List};

impl Chunks {
    /// Panics unless every rule holds.
    pub(crate) fn check_invariants(&self) {
        let (mut capacity, mut used, mut fresh, mut listed, mut records) = (0, 0, 0, 0, 0);
        let (mut below, mut address) = (ChunkId::NONE, 0);
        for (id, chunk) in self.upward(self.lowest()) {
            assert_eq!((chunk.below, chunk.address), (below, address), "chunks must tile");
            assert!(chunk.size > 0 || chunk.kind == Kind::Gap, "{chunk:?} is empty");
            match chunk.kind {
                Kind::Free | Kind::Gap => {
                    assert_ne!(self.table[below].kind, chunk.kind, "{chunk:?} is not merged");
                    listed += 1;
                }
                Kind::Used => used += chunk.size,
                Kind::Held => {}
                Kind::Other => panic!("{chunk:?} is no chunk"),
            }
            capacity += if chunk.kind == Kind::Gap { 0 } else { chunk.size };
            let (mut before, mut floor) = (ChunkId::NONE, chunk.address);
            for (run_id, run) in self.upward(chunk.first_fresh) {
                assert!(matches!(chunk.kind, Kind::Free | Kind::Held), "{chunk:?} has fresh runs");
                assert_eq!(run.below, before);
                assert!(floor <= run.address && run.size > 0 && run.end() <= chunk.end());
                (before, floor) = (run_id, run.end() + 1);
                fresh += run.size;
                records += 1;
            }
            assert_eq!(chunk.last_fresh, before);
            (below, address) = (id, chunk.end());
            records += 1;
        }
        assert_eq!(address, usize::MAX, "chunks must tile");
        assert_eq!((capacity, used, fresh), (self.capacity, self.used, self.fresh));
        assert_eq!(records, self.table.len(), "a record has leaked");
        assert_eq!(listed, self.check_lists(), "a chunk is missing from its list");
    }

    /// Returns how many chunks the bitmaps lead to.
    fn check_lists(&self) -> usize {
        let (mut listed, mut from) = (0, List::GAPS);
        while let Some(list) = self.bins.first_from(from) {
            let mut previous = ChunkId::NONE;
            for (id, chunk) in self.on(list) {
                assert_eq!((chunk.previous, chunk.list), (previous, list));
                match chunk.kind {
                    Kind::Gap => assert_eq!(list, List::GAPS),
                    kind => assert_eq!((kind, list.warm()), (Kind::Free, List::of(chunk.size))),
                }
                previous = id;
                listed += 1;
            }
            assert!(previous.is_some(), "{list:?} is marked, but empty");
            from = list.next();
        }
        listed
    }
}
