//! Keeping is earned. This policy makes no system call: it is told events and gives amounts.
//!
//! 1. Beyond its allowance, a shard releases what is freed at once.
//! 2. If the program then needs new pages before that release is a period old, it has wanted its
//!    memory again, and the shard earns the right to keep as much.
//! 3. What has been kept and lies unused for a period is released, and that right goes with it.
//!    Where nobody will come for it, it goes too once half as much again has been freed,
//!    since the load is then ending.
//! 4. Kept memory past a bound is marked, so that the kernel can take it without asking.
//! 5. Threads that work side by side each need their own most, although they never need it at once.
//!    So what another's growth took, and was wanted again at once, is spared by the next.

use core::time::Duration;

/// Threads that use their memory this closely together work side by side, and not in turns.
pub(crate) const SIDE_BY_SIDE: Duration = Duration::from_millis(50);

/// Each byte that is wanted again earns this many, so that a loop is recognised early in its turn.
const EARNED_PER_BYTE: usize = 8;

/// What the process allows a shard.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    /// The bound of rule 4.
    pub(super) unmarked: usize,
    pub(super) keeping: Keeping,
}

/// When rule 2 applies.
#[derive(Clone, Copy, Default)]
pub(super) enum Keeping {
    #[default]
    AtOnce,
    /// Only when the program is clearly in a loop, since nobody would come for what its last turn
    /// leaves. The more is at stake, the more turns that takes.
    InLoops,
    Never,
}

impl Keeping {
    fn is_earned(self, cycles: usize, stake: usize) -> bool {
        const STAKE_PER_CYCLE: usize = 32 << 20;
        match self {
            Self::AtOnce => true,
            Self::InLoops => cycles >= (stake / STAKE_PER_CYCLE).clamp(6, 16),
            Self::Never => false,
        }
    }
}

/// Amounts are bytes of free memory that is resident.
#[derive(Default)]
pub(super) struct Retention {
    earned: usize,
    /// What rule 1 has released lately, and has not been wanted again.
    released: usize,
    is_releasing: bool,
    has_released_this_period: bool,
    /// How often memory has been released and wanted again, and the most that has been at stake
    /// lately. Far smaller cycles, as of churn, say nothing of a loop at that scale.
    cycles: usize,
    stake: usize,
    /// The least that has been retained in this period: so much was not needed.
    least: usize,
    /// During a round, what was needed in the period before.
    needed: usize,
    unmarked: usize,
    is_unattended: bool,
    /// For rule 5: what growth has taken and when it last did, and what is spared.
    taken: usize,
    taken_at: Duration,
    spared: usize,
}

impl Retention {
    /// How much of `retained` the growth of a thread that works beside this shard's may take.
    #[inline]
    pub(super) fn takeable(&self, retained: usize) -> usize {
        retained.saturating_sub(self.spared)
    }

    /// Follows such a taking.
    pub(super) fn note_taken(&mut self, bytes: usize, now: Duration) {
        let earlier = if now < self.taken_at + SIDE_BY_SIDE { self.taken } else { 0 };
        (self.taken, self.taken_at) = (earlier + bytes, now);
    }

    /// Follows an allocation that took `fresh` bytes without pages, for rule 5.
    #[inline]
    pub(super) fn note_regret(&mut self, fresh: usize, now: impl FnOnce() -> Duration) {
        if self.taken > 0 && now() < self.taken_at + SIDE_BY_SIDE {
            let wanted = self.taken.min(fresh);
            (self.taken, self.spared) = (self.taken - wanted, self.spared.saturating_add(wanted));
        } else {
            self.taken = 0;
        }
    }

    /// Follows an allocation that took `reused` retained bytes, and left `retained`.
    #[inline]
    pub(super) fn note_reuse(&mut self, reused: usize, retained: usize) {
        self.unmarked = self.unmarked.saturating_sub(reused);
        self.least = self.least.min(retained);
    }

    /// Follows an allocation that took `fresh` bytes without pages.
    #[inline]
    pub(super) fn note_growth(&mut self, fresh: usize, terms: impl FnOnce() -> Terms) {
        if self.released > 0 {
            if core::mem::take(&mut self.is_releasing) {
                let stake = self.earned.saturating_add(self.released);
                let earlier = if stake / 2 > self.stake { 0 } else { self.cycles };
                self.cycles = earlier.saturating_add((stake >= self.stake / 4).into());
                self.stake = self.stake.max(stake);
            }
            let wanted = self.released.min(fresh.saturating_mul(EARNED_PER_BYTE));
            self.released -= wanted;
            let keeping = terms().keeping;
            if keeping.is_earned(self.cycles, self.stake) {
                self.is_unattended = matches!(keeping, Keeping::InLoops);
                self.earned = self.earned.saturating_add(wanted);
            }
        }
    }

    /// How much to release now that `retained` is, by rule 1.
    #[inline]
    pub(super) fn excess(&self, retained: usize, allowance: usize) -> usize {
        retained.saturating_sub(allowance.saturating_add(self.earned))
    }

    /// Follows the release of an excess.
    pub(super) fn note_excess_released(&mut self, bytes: usize) {
        self.released = self.released.saturating_add(bytes);
        if self.is_unattended && self.released > self.earned / 2 {
            self.earned = 0;
        }
        (self.is_releasing, self.has_released_this_period) = (true, true);
    }

    /// Follows any release, which left `retained`.
    pub(super) fn note_release(&mut self, retained: usize) {
        self.least = self.least.min(retained);
        self.unmarked = self.unmarked.min(retained);
    }

    /// Whether `freed` bytes that are being kept have to be marked, by rule 4.
    #[inline]
    pub(super) fn must_mark(
        &mut self,
        freed: usize,
        allowance: usize,
        terms: impl FnOnce() -> Terms,
    ) -> bool {
        let unmarked = self.unmarked + freed;
        let must = self.earned > 0 && unmarked > allowance && unmarked > terms().unmarked;
        if !must {
            self.unmarked = unmarked;
        }
        must
    }

    /// Ends a period. What the round's first passes then add to `retained` is idle too.
    pub(super) fn begin_round(&mut self, retained: usize) {
        self.needed = retained.saturating_sub(self.least);
        self.earned = self.earned.saturating_sub(self.least);
        self.spared = self.spared.saturating_sub(self.least).min(self.earned);
        self.least = usize::MAX;
        self.stake -= self.stake / 4;
        if !core::mem::take(&mut self.has_released_this_period) {
            self.released = 0;
            if self.earned == 0 {
                self.cycles = 0;
            }
        }
    }

    /// How much the round is to release, by rule 3.
    pub(super) fn idle(&mut self, retained: usize) -> usize {
        self.least = self.least.min(retained);
        retained.saturating_sub(self.needed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;
    const ALLOWANCE: usize = 12 * MIB;

    /// A shard that is only numbers.
    #[derive(Default)]
    struct Shard {
        policy: Retention,
        retained: usize,
        marked: usize,
        keeping: Keeping,
    }

    impl Shard {
        fn new(keeping: Keeping) -> Self {
            Self { keeping, ..Self::default() }
        }

        /// Allocates `mib` blocks of 1 MiB and frees them. Returns the MiB that needed new pages.
        fn job(&mut self, mib: usize) -> usize {
            let terms = Terms { unmarked: 32 * MIB, keeping: self.keeping };
            let fresh = mib.saturating_sub(self.retained / MIB);
            for _ in 0..mib {
                let reused = self.retained.min(MIB);
                self.retained -= reused;
                self.policy.note_reuse(reused, self.retained);
                if reused == 0 {
                    self.policy.note_growth(MIB, || terms);
                }
            }
            self.marked = 0;
            for _ in 0..mib {
                self.retained += MIB;
                match self.policy.excess(self.retained, ALLOWANCE) {
                    0 => {
                        self.marked +=
                            MIB * usize::from(self.policy.must_mark(MIB, ALLOWANCE, || terms))
                    }
                    excess => {
                        self.release(excess);
                        self.policy.note_excess_released(excess);
                    }
                }
            }
            fresh
        }

        fn release(&mut self, bytes: usize) {
            self.retained -= bytes;
            self.policy.note_release(self.retained);
        }

        fn round(&mut self) {
            self.policy.begin_round(self.retained);
            let idle = self.policy.idle(self.retained);
            self.release(idle);
        }
    }

    #[test]
    fn a_loop_earns_its_memory_and_the_kernel_can_take_most_of_it() {
        for (keeping, mib, refaults) in
            [(Keeping::AtOnce, 500, 1), (Keeping::InLoops, 60, 6), (Keeping::InLoops, 500, 15)]
        {
            let mut shard = Shard::new(keeping);
            assert_eq!((0..20).filter(|_| shard.job(mib) > 0).count(), 1 + refaults);
            assert_eq!(shard.retained - shard.marked, 32 * MIB);
        }
    }

    #[test]
    fn small_cycles_earn_nothing_for_a_large_job() {
        let mut shard = Shard::new(Keeping::InLoops);
        for _ in 0..3 {
            (0..10).for_each(|_| _ = shard.job(20));
            shard.job(200);
            assert_eq!(shard.retained, ALLOWANCE);
        }
    }

    #[test]
    fn growth_spares_only_what_it_took_and_was_wanted_again_at_once() {
        for (pause, takeable) in [(SIDE_BY_SIDE / 2, 90), (SIDE_BY_SIDE * 2, 100)] {
            let mut policy = Retention::default();
            policy.note_taken(10 * MIB, Duration::ZERO);
            policy.note_regret(30 * MIB, || pause);
            assert_eq!(policy.takeable(100 * MIB), takeable * MIB);
        }
    }

    #[test]
    fn jobs_with_pauses_between_them_earn_nothing() {
        let mut shard = Shard::new(Keeping::AtOnce);
        for _ in 0..10 {
            shard.job(500);
            assert_eq!(shard.retained, ALLOWANCE);
            (0..2).for_each(|_| shard.round());
            assert_eq!(shard.retained, 0);
        }
    }

    #[test]
    fn what_is_earned_lasts_while_it_is_used_and_no_longer() {
        let mut shard = Shard::new(Keeping::AtOnce);
        (0..2).for_each(|_| _ = shard.job(500));
        for _ in 0..5 {
            shard.round();
            assert_eq!(shard.job(500), 0);
        }
        for _ in 0..3 {
            shard.round();
            shard.job(100);
        }
        assert_eq!(shard.retained, 100 * MIB);
        shard.job(500);
        assert!(shard.retained <= 100 * MIB + ALLOWANCE);
    }
}
