//! A library with nodalloc as its global allocator.

#[global_allocator]
static ALLOC: nodalloc::NumaAlloc = nodalloc::NumaAlloc::new();

/// Starts a thread, which brings a scavenger. Then it allocates, and returns a sum that depends on every block.
#[unsafe(no_mangle)]
pub extern "C" fn work(byte: u8) -> usize {
    std::thread::spawn(|| ()).join().unwrap();
    let wide = std::hint::black_box(Vec::<u8>::with_capacity(40 << 20));
    let blocks: Vec<_> = (1..=500).map(|size| std::hint::black_box(vec![byte; size])).collect();
    wide.len() + blocks.iter().map(|block| usize::from(block[block.len() - 1])).sum::<usize>()
}
