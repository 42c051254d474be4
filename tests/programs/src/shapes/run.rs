//! Running a shape.

use std::sync::{Barrier, Mutex};
use std::thread::sleep;

use fastrand::Rng;

use super::{Kind, Order, Origin, Pattern, Phase, Shape};
use crate::PAGE;
use crate::figure::{print_peak, print_size};
use crate::heap::{Block, Blocks, GRACE, light_load};
use crate::threads::on_threads;

/// The first byte of every block, which is checked before the block is freed.
const MARK: u8 = 0x5c;

/// What the threads of a shape share.
struct Team {
    meeting: Barrier,
    live: Vec<Mutex<Option<Blocks>>>,
}

impl Shape {
    /// Prints the peak, and the size once the load has been gone for [`GRACE`].
    pub(crate) fn run(&self) {
        let live = (0..self.threads).map(|_| Mutex::new(None)).collect();
        let team = Team { meeting: Barrier::new(self.threads), live };
        let work = |thread: usize| {
            let random = &mut Rng::with_seed(self.seed ^ (thread as u64 + 1) << 32);
            for phase in &self.phases {
                (0..phase.rounds).for_each(|_| phase.run(&team, thread, random));
            }
        };
        if self.threads == 1 {
            work(0);
            self.measure();
        } else if self.threads_stay {
            on_threads(self.threads, |thread| {
                work(thread);
                if thread == 0 {
                    self.measure();
                }
                team.meeting.wait();
            });
        } else {
            on_threads(self.threads, work);
            self.measure();
        }
    }

    fn measure(&self) {
        if self.ends_with_light_load {
            light_load(GRACE)
        } else {
            sleep(GRACE)
        }
        print_size();
        print_peak();
    }
}

impl Phase {
    fn run(&self, team: &Team, thread: usize, random: &mut Rng) {
        *team.live[thread].lock().unwrap() = Some(self.allocate(random));
        team.meeting.wait();
        let owner = (thread + usize::from(self.is_freed_by_neighbour)) % team.live.len();
        let mut blocks = team.live[owner].lock().unwrap().take().unwrap();
        // SAFETY: `Kind::allocate` has written the first byte.
        assert!(blocks.iter().all(|block| unsafe { block.read(0) } == MARK), "a block changed");
        match self.order {
            Order::OldestFirst => {}
            Order::NewestFirst => blocks.reverse(),
            Order::Random => random.shuffle(&mut blocks),
        }
        blocks.keep_one_in(self.survivor_period.unwrap_or(usize::MAX));
        team.meeting.wait();
        sleep(self.pause);
    }

    fn allocate(&self, random: &mut Rng) -> Blocks {
        let count = self.kinds.iter().map(|kind| kind.count).sum();
        // A prime stride visits every position once, with the kinds evenly mixed.
        let stride = if self.is_interleaved { 2_654_435_761 } else { 1 };
        let kind_at = |at: usize| self.kind_at(at * stride % count);
        let mut blocks = Blocks::from_fn(count, |at| kind_at(at).allocate(random));
        for _ in 0..count * self.replaced_percent / 100 {
            let at = random.usize(..count);
            blocks[at] = kind_at(at).allocate(random);
        }
        blocks
    }

    fn kind_at(&self, position: usize) -> &Kind {
        let mut end = 0;
        let reaches_it = |kind: &&Kind| {
            end += kind.count;
            position < end
        };
        self.kinds.iter().find(reaches_it).unwrap()
    }
}

impl Kind {
    fn allocate(&self, random: &mut Rng) -> Block {
        let size = random.usize(self.smallest..=self.largest);
        let mut block = match self.origin {
            Origin::Plain => Block::new(size),
            Origin::Zeroed | Origin::ZeroedAndReadFirst => Block::zeroed(size),
            Origin::GrownByDoubling => grow(size, |size| 2 * size),
            Origin::GrownInSteps => grow(size, |now| now + (size / 24).max(64)),
        };
        if self.origin == Origin::ZeroedAndReadFirst {
            // SAFETY: the block is zeroed.
            let is_zero = (0..size).step_by(PAGE).all(|at| unsafe { block.read(at) } == 0);
            assert!(is_zero, "a zeroed block is not zero");
        }
        let written = size * self.written_percent / 100;
        let pages = written / PAGE;
        match self.pattern {
            Pattern::Start => block.touch(0..written),
            Pattern::End => block.touch(size - written..size),
            Pattern::Strided => (0..pages).for_each(|page| block.write(page * size / pages, 1)),
            Pattern::Scattered => (0..pages).for_each(|_| block.write(random.usize(..size), 1)),
        }
        block.write(0, MARK);
        block
    }
}

/// A buffer that is filled and enlarged in turn until it has `last` bytes.
fn grow(last: usize, next: impl Fn(usize) -> usize) -> Block {
    let mut block = Block::filled(last.div_ceil(64).max(16).min(last));
    while block.size() < last {
        let filled = block.size();
        block.resize(next(filled).min(last));
        block.touch(filled..block.size());
    }
    block
}
