//! Device memory as the source of an arena. Each region is one allocation with one buffer over it.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use nodalloc::source::{HandleAllocator, Refusal};

use crate::gpu::Gpu;

/// What a region carries. A block is a range of `buffer`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Region {
    pub memory: vk::DeviceMemory,
    pub buffer: vk::Buffer,
    /// The exposed address of its mapping, if it is host-visible.
    pub mapping: Option<usize>,
}

/// The device's memory of one kind.
pub struct DeviceMemory {
    pub gpu: Arc<Gpu>,
    pub flags: vk::MemoryPropertyFlags,
}

impl DeviceMemory {
    /// Fills `region` in. After a failure it has what must be destroyed.
    fn create(&self, size: u64, region: &mut Region) -> VkResult<()> {
        let device = &self.gpu.device;
        let usage = vk::BufferUsageFlags::TRANSFER_SRC | vk::BufferUsageFlags::TRANSFER_DST;
        // SAFETY: the size is not zero.
        region.buffer = unsafe {
            device.create_buffer(&vk::BufferCreateInfo::default().size(size).usage(usage), None)
        }?;
        // SAFETY: the buffer is the device's.
        let needs = unsafe { device.get_buffer_memory_requirements(region.buffer) };
        let index = self.gpu.memory_type(needs.memory_type_bits, self.flags);
        let index = index.ok_or(vk::Result::ERROR_FEATURE_NOT_PRESENT)?;
        let info =
            vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
        // SAFETY: the type is one of the device's.
        region.memory = unsafe { device.allocate_memory(&info, None) }?;
        // SAFETY: the memory has the size and type that the buffer needs.
        unsafe { device.bind_buffer_memory(region.buffer, region.memory, 0) }?;
        if self.flags.contains(vk::MemoryPropertyFlags::HOST_VISIBLE) {
            // SAFETY: the memory is host-visible, and not mapped yet.
            let mapping =
                unsafe { device.map_memory(region.memory, 0, size, vk::MemoryMapFlags::empty()) }?;
            region.mapping = Some(mapping.expose_provenance());
        }
        Ok(())
    }
}

impl HandleAllocator for DeviceMemory {
    type Handle = Region;

    fn allocate(&self, size: usize) -> Result<Region, Refusal> {
        let mut region = Region::default();
        self.create(size as u64, &mut region).map(|()| region).map_err(|error| {
            self.deallocate(region, size);
            Refusal::new(match error {
                vk::Result::ERROR_OUT_OF_DEVICE_MEMORY => "the device is out of memory",
                vk::Result::ERROR_FEATURE_NOT_PRESENT => "the device has no such memory",
                _ => "the driver cannot make a buffer",
            })
        })
    }

    fn deallocate(&self, region: Region, _size: usize) {
        // SAFETY: the arena releases a region only when no queued work uses it. Null handles are allowed.
        unsafe {
            self.gpu.device.destroy_buffer(region.buffer, None);
            self.gpu.device.free_memory(region.memory, None);
        }
    }
}
