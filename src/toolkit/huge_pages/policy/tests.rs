//! Made-up histories, on a made-up kernel.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::super::ranges::MOST_RANGES;
use super::*;

const MIB: usize = 1 << 20;
const PAGE: usize = 2 * MIB;

/// For each huge page: the share of it that is written, and whether it is advised.
struct Machine {
    pages: BTreeMap<usize, (f64, bool)>,
    random: Rng,
    is_blind: bool,
}

impl Machine {
    fn sum(&self, bytes: impl Fn(f64, bool) -> f64) -> usize {
        (self.pages.values().map(|&(share, huge)| bytes(share, huge)).sum::<f64>() * PAGE as f64)
            as usize
    }
}

impl Kernel for Machine {
    fn written(&mut self, range: Range<usize>, _: bool) -> Option<usize> {
        let mut sample = || {
            let page = self.random.usize(range.clone()) / PAGE * PAGE;
            self.pages.get(&page).is_some_and(|&(share, _)| self.random.f64() < share)
        };
        let written = (0..SAMPLES).filter(|_| sample()).count();
        (!self.is_blind).then_some(written)
    }

    fn resident_size(&mut self) -> usize {
        self.sum(|share, huge| if huge && share > 0.0 { 1.0 } else { share })
    }
}

struct Program {
    policy: Policy,
    machine: Machine,
    top: usize,
}

impl Program {
    fn new(seed: u64) -> Self {
        let machine =
            Machine { pages: BTreeMap::new(), random: Rng::with_seed(seed), is_blind: false };
        Self { policy: Policy::new(PAGE), machine, top: PAGE }
    }

    /// Allocates a block and writes `share` of it. Returns it, and its bytes on huge pages.
    fn allocate(&mut self, size: usize, usage: Usage, share: f64) -> (Range<usize>, usize) {
        let block = self.top..self.top + size;
        self.top = block.end;
        let huge = self.policy.grant(block.clone(), block.clone(), usage, &mut self.machine);
        let pages = block.clone().step_by(PAGE).map(|page| (page, (share, huge.contains(&page))));
        self.machine.pages.extend(pages);
        (block, huge.len())
    }

    fn release(&mut self, block: Range<usize>) {
        self.policy.revoke(block.clone(), &mut self.machine);
        self.machine.pages.retain(|page, _| !block.contains(page));
    }

    fn huge_bytes(&mut self, count: usize, size: usize, usage: Usage, share: f64) -> usize {
        (0..count).map(|_| self.allocate(size, usage, share).1).sum()
    }
}

#[test]
fn waste_stays_bounded_in_any_mix_and_order() {
    for seed in 0..60 {
        let (mut program, mut random) = (Program::new(seed), Rng::with_seed(seed));
        let dense = random.f64();
        for _ in 0..20 {
            let usage = [Usage::Slab, Usage::Unzeroed, Usage::Zeroed][random.usize(..3)];
            let share = if random.f64() < dense { 1.0 } else { random.f64().powi(3) };
            let size = PAGE << random.usize(..7);
            program.huge_bytes(random.usize(1..8), size, usage, share);
            let written = program.machine.sum(|share, _| share);
            let resident = program.machine.resident_size();
            assert!(
                resident <= written + written / 4 + 20 * MIB,
                "{seed}: {resident} for {written}"
            );
        }
    }
}

#[test]
fn a_program_that_fills_its_blocks_gets_huge_pages_for_all() {
    for size in [2 * MIB, 12 * MIB] {
        assert_eq!(Program::new(1).huge_bytes(200, size, Usage::Unzeroed, 1.0), 200 * size);
    }
    assert_eq!(Program::new(1).huge_bytes(200, PAGE, Usage::Zeroed, 1.0), 199 * PAGE);
}

#[test]
fn trust_is_lost_by_sparse_blocks_and_earned_again_by_full_ones() {
    let mut program = Program::new(2);
    assert!(program.huge_bytes(100, 8 * MIB, Usage::Unzeroed, 0.001) <= ALLOWANCE);
    program.huge_bytes(20, PAGE, Usage::Unzeroed, 1.0);
    assert_eq!(program.huge_bytes(50, PAGE, Usage::Unzeroed, 1.0), 50 * PAGE);
}

#[test]
fn sparse_tables_that_come_and_go_soon_get_no_huge_pages() {
    let mut program = Program::new(3);
    program.huge_bytes(10, PAGE, Usage::Zeroed, 1.0);
    let granted = (0..20).map(|_| {
        let (table, huge) = program.allocate(256 * MIB, Usage::Zeroed, 0.001);
        program.release(table);
        huge
    });
    assert_eq!(granted.filter(|&huge| huge > 0).count(), usize::from(DOUBTS_TO_DISTRUST));
}

#[test]
fn without_evidence_only_slabs_go_past_the_allowance() {
    let mut program = Program::new(4);
    program.machine.is_blind = true;
    assert_eq!(program.huge_bytes(100, PAGE, Usage::Slab, 1.0), 100 * PAGE);
    assert!(program.huge_bytes(100, PAGE, Usage::Unzeroed, 1.0) <= ALLOWANCE + 400 * MIB / 6);
}

#[test]
fn a_hole_ends_the_advice_for_its_huge_page_alone() {
    let mut program = Program::new(5);
    let (block, _) = program.allocate(3 * PAGE, Usage::Unzeroed, 1.0);
    let hole = block.start + PAGE + 4096..block.start + PAGE + 8192;
    let revoked = program.policy.revoke(hole.clone(), &mut program.machine);
    assert_eq!(revoked, block.start + PAGE..block.start + 2 * PAGE);
    assert!(program.policy.revoke(hole, &mut program.machine).is_empty());
}

#[test]
fn advice_never_takes_more_than_its_share_of_mappings() {
    let mut ranges = Ranges::new();
    assert!(ranges.insert(0..8 * MOST_RANGES));
    let holes = (0..2 * MOST_RANGES).map(|at| ranges.remove(2 * at + 1..2 * at + 2));
    assert_eq!(holes.filter(|removed| removed.len() == 1).count(), MOST_RANGES - 1);
    assert!(!ranges.contains(4 * MOST_RANGES) && !ranges.insert(1 << 30..1 << 31));
}
