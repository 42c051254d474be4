//! Sends tensors through device memory and back on two streams, and checks their bytes.
//!
//! One stream uploads a tensor and copies it within the device. The other downloads it, two tensors
//! later. So a block that the first stream got too early would be overwritten before it is read.

use std::collections::VecDeque;
use std::sync::Arc;
use std::{ptr, slice};

use ash::vk::MemoryPropertyFlags as Flags;
use nodalloc::device::{StreamArena, StreamBlock, Timeline};
use nodalloc::rounder::Exact;
use nodalloc::source::Handles;
use nodalloc::{Bfc, Stats};

use crate::Result;
use crate::gpu::Gpu;
use crate::memory::{DeviceMemory, Region};
use crate::queue::{Place, Semaphore, Transfers};

type Arena = StreamArena<Handles<DeviceMemory>>;

const ALIGN: usize = 256;
/// How many tensors are on the device when the oldest is downloaded.
const WINDOW: usize = 3;

/// What became of the tensors.
#[derive(Debug)]
pub struct Outcome {
    /// How many came back with every byte right.
    pub intact: usize,
    /// Those of the arena of device memory.
    pub stats: Stats,
}

fn arena(gpu: &Arc<Gpu>, name: &str, flags: Flags, limit: usize) -> Result<Arena> {
    let source = Handles::new(DeviceMemory { gpu: Arc::clone(gpu), flags });
    Ok(StreamArena::new(
        Bfc::builder().rounder(Exact).name(name).source(source).limit(limit).build()?,
    )?)
}

fn region(arena: &Arena, block: &StreamBlock) -> Region {
    arena.source().handle(block.locate()).expect("the block is this arena's")
}

fn place(arena: &Arena, block: &StreamBlock) -> Place {
    Place { buffer: region(arena, block).buffer, offset: block.locate().offset as u64 }
}

fn mapping(arena: &Arena, block: &StreamBlock) -> *mut u8 {
    let start = region(arena, block).mapping.expect("the arena is host-visible");
    ptr::with_exposed_provenance_mut(start + block.locate().offset)
}

fn contents(tensor: usize, size: usize) -> Vec<u8> {
    let mut bytes =
        Vec::from_iter((0..251).map(|at| (at * 7 + tensor) as u8)).repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

/// Relays a tensor of each of `sizes` through at most `limit` bytes of device memory.
///
/// With `is_held`, the device starts only when all work is queued. The limit must then be large
/// enough that the arena never has to wait.
pub fn relay(gpu: &Arc<Gpu>, sizes: &[usize], limit: usize, is_held: bool) -> Result<Outcome> {
    let device = arena(gpu, "device", Flags::DEVICE_LOCAL, limit)?;
    let staging = arena(gpu, "staging", Flags::HOST_VISIBLE | Flags::HOST_COHERENT, usize::MAX)?;
    let gate = Semaphore::new(gpu)?;
    let (mut uploads, mut downloads) = (Transfers::new(gpu)?, Transfers::new(gpu)?);
    let upload_stream = device.stream(Arc::clone(&uploads.timeline));
    let download_stream = device.stream(Arc::clone(&downloads.timeline));
    let staging_stream = staging.stream(Arc::clone(&uploads.timeline));
    let (mut resident, mut results) = (VecDeque::new(), Vec::new());

    let mut enqueue = || -> Result<()> {
        let start = (&*gate, u64::from(is_held));
        for (tensor, &size) in sizes.iter().enumerate() {
            // The host writes this block, so it must be one that no stream still reads.
            let input = staging.host().alloc(size, ALIGN)?;
            // SAFETY: the block is mapped, has `size` bytes, and is in use by nothing else.
            unsafe { mapping(&staging, &input).copy_from(contents(tensor, size).as_ptr(), size) };
            let (scratch, output) =
                (upload_stream.alloc(size, ALIGN)?, upload_stream.alloc(size, ALIGN)?);
            // SAFETY: the blocks are live and distinct, and are freed at the point of their last copy.
            let (uploaded, copied) = unsafe {
                (
                    uploads.copy(place(&staging, &input), place(&device, &scratch), size, start)?,
                    uploads.copy(place(&device, &scratch), place(&device, &output), size, start)?,
                )
            };
            staging_stream.free(input, uploaded)?;
            upload_stream.free(scratch, copied)?;
            resident.push_back((output, copied));

            let keep = if tensor + 1 < sizes.len() { WINDOW - 1 } else { 0 };
            for (output, copied) in resident.drain(..resident.len().saturating_sub(keep)) {
                let result = staging.host().alloc(output.size(), ALIGN)?;
                let (from, to) = (place(&device, &output), place(&staging, &result));
                // SAFETY: `output` is freed at this copy's point, and `result` is read only after it.
                let read = unsafe {
                    downloads.copy(from, to, output.size(), (&uploads.timeline, copied))
                }?;
                download_stream.free(output, read)?;
                results.push((result, read));
            }
        }
        Ok(())
    };
    let queued = enqueue();
    // Even after a failure, since dropping an arena waits for its work.
    gate.signal_next()?;
    queued?;

    let mut intact = 0;
    for (tensor, (result, read)) in results.into_iter().enumerate() {
        downloads.timeline.wait(read);
        // SAFETY: the block is mapped, and the one copy that writes it has ended.
        let bytes = unsafe { slice::from_raw_parts(mapping(&staging, &result), result.size()) };
        intact += usize::from(bytes == contents(tensor, result.size()));
        staging.host().free(result, 0)?;
    }
    Ok(Outcome { intact, stats: device.stats() })
}
