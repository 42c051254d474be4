//! Checksums a file through buffers that are locked in memory, as a device's would be. A visitor
//! locks each buffer once, when the pool first gets it, so the reads themselves never call `mlock`.
//!
//! `cargo run --release --example pinned_buffer_pool [FILE]`

use std::error::Error;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::sync::mpsc;

use nodalloc::source::{Mapped, Refusal, Region, Visited, Visitor};
use nodalloc::{Bytes, Pool};

const BUFFER: usize = 16 << 10;

struct Pin;

#[cfg(unix)]
impl Visitor for Pin {
    fn on_acquire(&self, region: Region) -> Result<(), Refusal> {
        // SAFETY: locking changes no contents.
        if unsafe { libc::mlock(region.address as *const _, region.size) } == 0 {
            return Ok(());
        }
        let number = io::Error::last_os_error().raw_os_error().unwrap_or(0);
        Err(Refusal::new("mlock failed; see ulimit -l").with_os_error(number))
    }

    fn on_release(&self, region: Region) {
        // SAFETY: unlocking changes no contents.
        unsafe { libc::munlock(region.address as *const _, region.size) };
    }
}

#[cfg(not(unix))]
impl Visitor for Pin {
    fn on_acquire(&self, _region: Region) -> Result<(), Refusal> {
        Err(Refusal::new("this platform has no mlock"))
    }

    fn on_release(&self, _region: Region) {}
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).map_or_else(std::env::current_exe, |it| Ok(it.into()))?;
    let mut file = File::open(&path).map_err(|error| format!("{}: {error}", path.display()))?;
    let pool = Pool::builder().name("pinned").source(Visited::new(Mapped::new(), Pin)).build()?;
    // A refusal shows here, with its reason. A collection could only say that it failed.
    drop(nodalloc::Lease::new(&pool, BUFFER, 1).map_err(|error| error.to_string())?);

    let (sender, receiver) = mpsc::sync_channel::<allocator_api2::vec::Vec<u8, _>>(1);
    let (size, checksum) = std::thread::scope(|scope| {
        let consumer = scope.spawn(|| {
            let mut hasher = DefaultHasher::new();
            let size = receiver.into_iter().inspect(|it| hasher.write(it)).map(|it| it.len()).sum();
            (size, hasher.finish())
        });
        loop {
            let mut buffer = allocator_api2::vec::Vec::new_in(&pool);
            buffer.try_reserve_exact(BUFFER).map_err(|_| io::ErrorKind::OutOfMemory)?;
            buffer.resize(BUFFER, 0);
            let read = file.read(&mut buffer)?;
            buffer.truncate(read);
            if read == 0 || sender.send(buffer).is_err() {
                drop(sender);
                return io::Result::Ok(consumer.join().expect("the consumer does not panic"));
            }
        }
    })?;

    let (counts, locked) = (pool.counts(), Bytes(pool.stats().peak_reserved));
    println!("{}: {}, checksum {checksum:016x}", path.display(), Bytes(size));
    println!("{} buffers ({locked}) were locked, and reused {} times", counts.misses, counts.hits);
    Ok(())
}
