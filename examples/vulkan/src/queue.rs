//! A stream of transfers, whose timeline is a timeline semaphore.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ash::prelude::VkResult;
use ash::vk;
use nodalloc::device::Timeline;

use crate::gpu::Gpu;

/// A timeline semaphore.
pub struct Semaphore {
    gpu: Arc<Gpu>,
    handle: vk::Semaphore,
    /// The latest point that something will signal.
    submitted: AtomicU64,
}

impl Semaphore {
    pub fn new(gpu: &Arc<Gpu>) -> VkResult<Arc<Self>> {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was made with timeline semaphores.
        let handle = unsafe { gpu.device.create_semaphore(&info, None) }?;
        Ok(Arc::new(Self { gpu: Arc::clone(gpu), handle, submitted: AtomicU64::new(0) }))
    }

    /// Moves a semaphore that no queue signals to its next point.
    pub fn signal_next(&self) -> VkResult<()> {
        let point = self.submitted.fetch_add(1, SeqCst) + 1;
        let info = vk::SemaphoreSignalInfo::default().semaphore(self.handle).value(point);
        // SAFETY: the point is above the current one, and no signal is pending.
        unsafe { self.gpu.device.signal_semaphore(&info) }
    }
}

impl Timeline for Semaphore {
    fn reached(&self) -> u64 {
        // SAFETY: the semaphore is the device's.
        unsafe { self.gpu.device.get_semaphore_counter_value(self.handle) }.unwrap_or(0)
    }

    fn wait(&self, point: u64) {
        // Waiting for work that is not submitted could last for ever.
        let (handles, points) = ([self.handle], [point.min(self.submitted.load(SeqCst))]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&handles).values(&points);
        // SAFETY: the semaphore is the device's. If that is lost, `reached` tells the arena.
        let _ = unsafe { self.gpu.device.wait_semaphores(&info, u64::MAX) };
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        let _queue = self.gpu.queue.lock().unwrap();
        // SAFETY: the lock keeps others from the queue, and an idle device uses no semaphore.
        unsafe {
            let _ = self.gpu.device.device_wait_idle();
            self.gpu.device.destroy_semaphore(self.handle, None);
        }
    }
}

/// A place in a buffer.
#[derive(Clone, Copy)]
pub struct Place {
    pub buffer: vk::Buffer,
    pub offset: u64,
}

/// Copies that run one after the other. Vulkan lets a queue's submissions overlap, so each waits
/// for the one before. That is what lets the stream reuse its own blocks at once.
pub struct Transfers {
    pub timeline: Arc<Semaphore>,
    commands: vk::CommandPool,
}

impl Transfers {
    pub fn new(gpu: &Arc<Gpu>) -> VkResult<Self> {
        let timeline = Semaphore::new(gpu)?;
        let info = vk::CommandPoolCreateInfo::default().queue_family_index(gpu.family);
        // SAFETY: the device has a queue of this family.
        Ok(Self { timeline, commands: unsafe { gpu.device.create_command_pool(&info, None) }? })
    }

    /// Queues a copy to run `after` a point of another timeline, and returns its own point.
    ///
    /// # Safety
    /// Both ranges are inside buffers of this device, and do not overlap. The buffers last until the
    /// point has passed, and the semaphore will reach the point in `after`.
    pub unsafe fn copy(
        &mut self,
        from: Place,
        to: Place,
        size: usize,
        after: (&Semaphore, u64),
    ) -> VkResult<u64> {
        let Semaphore { gpu, handle, submitted } = &*self.timeline;
        let (device, transfer) = (&gpu.device, vk::PipelineStageFlags::TRANSFER);
        let range =
            vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: size as u64 };
        let for_the_host = vk::MemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
            .dst_access_mask(vk::AccessFlags::HOST_READ);
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.commands)
            .command_buffer_count(1);
        // SAFETY: `&mut self` makes the pool ours alone, and the caller vouches for the ranges.
        let commands = unsafe {
            let commands = device.allocate_command_buffers(&info)?;
            device.begin_command_buffer(commands[0], &Default::default())?;
            device.cmd_copy_buffer(commands[0], from.buffer, to.buffer, &[range]);
            let (host, flags) = (vk::PipelineStageFlags::HOST, vk::DependencyFlags::empty());
            device.cmd_pipeline_barrier(
                commands[0],
                transfer,
                host,
                flags,
                &[for_the_host],
                &[],
                &[],
            );
            device.end_command_buffer(commands[0])?;
            commands
        };

        let previous = submitted.load(SeqCst);
        let (waits, wait_points, stages) =
            ([*handle, after.0.handle], [previous, after.1], [transfer; 2]);
        let (signals, signal_points) = ([*handle], [previous + 1]);
        let mut points = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&wait_points)
            .signal_semaphore_values(&signal_points);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .wait_semaphores(&waits)
            .wait_dst_stage_mask(&stages)
            .signal_semaphores(&signals)
            .push_next(&mut points);
        // SAFETY: the lock keeps others from the queue, and the signalled point is a new one.
        unsafe { device.queue_submit(*gpu.queue.lock().unwrap(), &[info], vk::Fence::null()) }?;
        submitted.store(previous + 1, SeqCst);
        Ok(previous + 1)
    }
}

impl Drop for Transfers {
    fn drop(&mut self) {
        let gpu = &self.timeline.gpu;
        let _queue = gpu.queue.lock().unwrap();
        // SAFETY: the lock keeps others from the queue, and an idle device uses no command buffer.
        unsafe {
            let _ = gpu.device.device_wait_idle();
            gpu.device.destroy_command_pool(self.commands, None);
        }
    }
}
