//! A device of 24 GiB that only counts. Its memory functions stand in for the driver's.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ash::vk::{self, Handle};
use nodalloc_vulkan::gpu::Gpu;

pub const CAPACITY: u64 = 24 << 30;

static ALLOCATED: AtomicU64 = AtomicU64::new(0);

pub fn allocated() -> u64 {
    ALLOCATED.load(Relaxed)
}

/// A handle is the size of its allocation.
extern "system" fn allocate(
    _device: vk::Device,
    info: &vk::MemoryAllocateInfo<'_>,
    _callbacks: *const c_void,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    let size = info.allocation_size;
    if ALLOCATED.load(Relaxed) + size > CAPACITY {
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    ALLOCATED.fetch_add(size, Relaxed);
    // SAFETY: Vulkan's callers pass a place for the result.
    unsafe { memory.write(vk::DeviceMemory::from_raw(size)) };
    vk::Result::SUCCESS
}

extern "system" fn free(_device: vk::Device, memory: vk::DeviceMemory, _callbacks: *const c_void) {
    ALLOCATED.fetch_sub(memory.as_raw(), Relaxed);
}

extern "system" fn map(
    _device: vk::Device,
    _memory: vk::DeviceMemory,
    _offset: u64,
    _size: u64,
    _flags: vk::MemoryMapFlags,
    mapping: *mut *mut c_void,
) -> vk::Result {
    // SAFETY: Vulkan's callers pass a place for the result. Nothing reads through the mapping.
    unsafe { mapping.write(NonNull::dangling().as_ptr()) };
    vk::Result::SUCCESS
}

extern "system" fn unmap(_device: vk::Device, _memory: vk::DeviceMemory) {}

pub fn device(gpu: &Gpu) -> ash::Device {
    let function = |name: &std::ffi::CStr| match name.to_bytes() {
        b"vkAllocateMemory" => allocate as *const c_void,
        b"vkFreeMemory" => free as *const c_void,
        b"vkMapMemory" => map as *const c_void,
        b"vkUnmapMemory" => unmap as *const c_void,
        _ => ptr::null(),
    };
    // SAFETY: each function has the signature of the one that it stands for. ash makes the rest panic.
    unsafe { ash::Device::load_with(function, gpu.device.handle()) }
}
