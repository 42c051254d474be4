//! Blocks that cross threads, threads that come and go, and more threads than cores.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, TrySendError, sync_channel};
use std::thread;

use allocator_api2::alloc::Global;
use fastrand::Rng;

use crate::block::Block;
use crate::sizes::Sizes;
use crate::small::{WorkingSet, churn};
use crate::{Checksum, Outcome, timed};

/// One per CPU, and at least two. The work per worker is fixed, so a larger machine does more.
pub fn workers() -> usize {
    thread::available_parallelism().map_or(2, |cpus| cpus.get().max(2))
}

/// Runs `work` on a new thread for each input and collects the results in order.
pub fn in_parallel<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> std::vec::IntoIter<T> {
    thread::scope(|scope| {
        let spawn = |input| scope.spawn(|| work(input));
        let threads: Vec<_> = inputs.into_iter().map(spawn).collect();
        let results = threads.into_iter().map(|thread| thread.join().unwrap());
        results.collect::<Vec<_>>().into_iter()
    })
}

/// Runs `produce` and `consume` on two threads with a short queue between them. Both ends yield
/// rather than sleep, since a wake-up costs more than a whole batch of allocations.
pub(crate) fn pipeline<T: Send>(
    depth: usize,
    produce: impl Iterator<Item = T> + Send,
    mut consume: impl FnMut(T),
) {
    let (sender, receiver) = sync_channel(depth);
    thread::scope(|scope| {
        scope.spawn(move || produce.for_each(|item| send(&sender, item)));
        while let Some(item) = receive(&receiver) {
            consume(item);
        }
    });
}

fn send<T>(sender: &SyncSender<T>, mut item: T) {
    while let Err(TrySendError::Full(refused)) = sender.try_send(item) {
        item = refused;
        thread::yield_now();
    }
}

fn receive<T>(receiver: &Receiver<T>) -> Option<T> {
    loop {
        match receiver.try_recv() {
            Ok(item) => return Some(item),
            Err(TryRecvError::Empty) => thread::yield_now(),
            Err(TryRecvError::Disconnected) => return None,
        }
    }
}

/// In each pair of threads one allocates blocks of 16 to 256 B and the other reads and frees them.
/// They travel 1,000 at a time.
pub(crate) fn producer_consumer() -> Outcome {
    let sizes = Sizes::between(16, 256);
    let pair = |seed| {
        let (mut rng, mut sum) = (Rng::with_seed(seed as u64), Checksum::default());
        let block = |random| -> Block { Block::new_in(sizes.pick(random), random, Global) };
        let batches = (0..5_000).map(move |_| (0..1000).map(|_| block(rng.u64(..))).collect());
        pipeline(16, batches, |batch: Vec<Block>| {
            batch.into_iter().for_each(|block| sum.add(block.tag()));
        });
        sum
    };
    timed(|| in_parallel(0..workers() / 2, pair).sum())
}

/// Generations of threads: each takes over 32,768 blocks of 16 to 512 B from a thread that has
/// exited, makes twice as many random replacements, and exits in turn.
pub(crate) fn inherit() -> Outcome {
    const SLOTS: usize = 1 << 15;
    let sizes = Sizes::between(16, 512);
    timed(|| {
        let new_set = |seed| WorkingSet::new(SLOTS, &sizes, seed as u64, Global);
        let mut sets: Vec<_> = in_parallel(0..workers(), new_set).collect();
        for _ in 0..60 {
            sets.rotate_left(1);
            sets = in_parallel(sets, |mut set| {
                set.replace(2 * SLOTS);
                set
            })
            .collect();
        }
        sets.into_iter().map(WorkingSet::finish).sum()
    })
}

/// Waves of threads that each make about 1,000 allocations of 16 B to 4 KiB and exit.
pub(crate) fn short_lived() -> Outcome {
    let sizes = Sizes::between(16, 4096);
    let wave = |_| in_parallel(0..2 * workers(), |_| churn(256, &sizes, 768, Global));
    timed(|| (0..400).flat_map(wave).sum())
}

/// A fixed number of replacements, split among `threads` threads with 1,024 live blocks each.
pub(crate) fn share_work(threads: usize) -> Outcome {
    let sizes = Sizes::between(16, 1024);
    let share = |_| churn(1024, &sizes, 24_000_000 / threads, Global);
    timed(|| in_parallel(0..threads, share).sum())
}
