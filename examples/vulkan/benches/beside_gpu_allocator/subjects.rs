//! The allocators that are compared. Each gives a `vk::DeviceMemory` and an offset for every block.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ash::vk;
use gpu_allocator::vulkan as peer;
use nodalloc::Bfc;
use nodalloc::device::{Stream, StreamArena, StreamBlock, Timeline};
use nodalloc::rounder::Exact;
use nodalloc::source::{HandleAllocator, Handles, Refusal};
use nodalloc_vulkan::gpu::Gpu;

const ALIGN: usize = 256;
/// How many operations the host is ahead of a stream.
pub const LEAD: u64 = 200;

pub type Plain = Bfc<Handles<Memory>>;
pub type Peer = peer::Allocator;

/// A device, as all that an allocator needs of it.
#[derive(Clone)]
pub struct Memory {
    pub gpu: Arc<Gpu>,
    pub device: ash::Device,
}

impl HandleAllocator for Memory {
    type Handle = vk::DeviceMemory;

    fn allocate(&self, size: usize) -> Result<vk::DeviceMemory, Refusal> {
        let index = self.gpu.memory_type(!0, vk::MemoryPropertyFlags::DEVICE_LOCAL).unwrap();
        let info =
            vk::MemoryAllocateInfo::default().allocation_size(size as u64).memory_type_index(index);
        // SAFETY: the type is one of the device's.
        unsafe { self.device.allocate_memory(&info, None) }
            .map_err(|_| Refusal::new("the device is full"))
    }

    fn deallocate(&self, memory: vk::DeviceMemory, _size: usize) {
        // SAFETY: no work ever uses the memory.
        unsafe { self.device.free_memory(memory, None) }
    }
}

pub trait Subject {
    type Block;
    fn new(memory: &Memory) -> Self;
    fn alloc(&mut self, size: usize) -> Option<Self::Block>;
    fn free(&mut self, block: Self::Block);
}

impl Subject for Plain {
    type Block = usize;

    fn new(memory: &Memory) -> Self {
        Bfc::builder().source(Handles::new(memory.clone())).build().unwrap()
    }

    fn alloc(&mut self, size: usize) -> Option<usize> {
        let address = Bfc::alloc(self, size, ALIGN).ok()?;
        let location = self.locate(address).unwrap();
        black_box((self.source().handle(location), location.offset));
        Some(address)
    }

    fn free(&mut self, address: usize) {
        // SAFETY: each address is freed once.
        unsafe { Bfc::free(self, address) }.unwrap();
    }
}

/// A timeline that is `LEAD` points behind the host, until it is waited for.
#[derive(Default)]
struct Behind {
    submitted: AtomicU64,
    awaited: AtomicU64,
}

impl Timeline for Behind {
    fn reached(&self) -> u64 {
        self.submitted.load(Relaxed).saturating_sub(LEAD).max(self.awaited.load(Relaxed))
    }

    fn wait(&self, point: u64) {
        self.awaited.fetch_max(point, Relaxed);
    }
}

pub struct OnStream(StreamArena<Handles<Memory>>, Stream<Handles<Memory>>, Arc<Behind>);

impl Subject for OnStream {
    type Block = StreamBlock;

    fn new(memory: &Memory) -> Self {
        let arena =
            Bfc::builder().rounder(Exact).source(Handles::new(memory.clone())).build().unwrap();
        let (arena, timeline) = (StreamArena::new(arena).unwrap(), Arc::default());
        let stream = arena.stream(Arc::clone(&timeline));
        Self(arena, stream, timeline)
    }

    fn alloc(&mut self, size: usize) -> Option<StreamBlock> {
        let block = self.1.alloc(size, ALIGN).ok()?;
        black_box((self.0.source().handle(block.locate()), block.locate().offset));
        Some(block)
    }

    fn free(&mut self, block: StreamBlock) {
        let point = self.2.submitted.load(Relaxed) + 1;
        self.2.submitted.store(point, Relaxed);
        self.1.free(block, point).unwrap();
    }
}

impl Subject for Peer {
    type Block = peer::Allocation;

    fn new(Memory { gpu, device }: &Memory) -> Self {
        let description = peer::AllocatorCreateDesc {
            instance: gpu.instance.clone(),
            device: device.clone(),
            physical_device: gpu.physical,
            debug_settings: Default::default(),
            buffer_device_address: false,
            // A software device's memory is all host-visible. These are the sizes that a GPU's gets.
            allocation_sizes: gpu_allocator::AllocationSizes::new(256 << 20, 256 << 20),
        };
        peer::Allocator::new(&description).unwrap()
    }

    fn alloc(&mut self, size: usize) -> Option<peer::Allocation> {
        let requirements = vk::MemoryRequirements {
            size: size as u64,
            alignment: ALIGN as u64,
            memory_type_bits: !0,
        };
        let description = peer::AllocationCreateDesc {
            name: "",
            requirements,
            location: gpu_allocator::MemoryLocation::GpuOnly,
            linear: true,
            allocation_scheme: peer::AllocationScheme::GpuAllocatorManaged,
        };
        self.allocate(&description).ok()
    }

    fn free(&mut self, block: peer::Allocation) {
        peer::Allocator::free(self, block).unwrap();
    }
}
