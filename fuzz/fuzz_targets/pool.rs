//! A pool, against the model of its property tests. The first bytes choose its settings.
#![no_main]

mod toolkit;

use nodalloc::Pool;
use nodalloc::rounder::Geometric;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[room, limit, bytes, ref source @ ..], ops)) = toolkit::split(input) else { return };
    let rounder = Geometric::new(1 << (room % 4));
    let pool = Pool::builder()
        .source(toolkit::source(source))
        .rounder(rounder)
        .limit((usize::from(limit) + 1) * 65_521)
        .max_idle_bytes(usize::from(bytes) << 15)
        .max_idle_buffers(usize::from(room >> 3))
        .auto_resize(room & 4 != 0);
    toolkit::model::run(&pool.build().unwrap(), &rounder, &ops);
});
