//! Real transfers through divided device memory, under the validation layers.

use std::sync::Arc;

use ash::vk;
use nodalloc::source::HandleAllocator;
use nodalloc_vulkan::gpu::{Complaints, Gpu};
use nodalloc_vulkan::memory::DeviceMemory;
use nodalloc_vulkan::relay::relay;

const MIB: usize = 1 << 20;

fn complaints_about(work: impl FnOnce(&Arc<Gpu>)) -> Vec<String> {
    let complaints = Complaints::default();
    work(&Gpu::open(Some(Arc::clone(&complaints))).unwrap());
    Arc::into_inner(complaints).expect("the device is closed").into_inner().unwrap()
}

fn sizes() -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed(1);
    (0..100).map(|_| rng.usize(1..MIB)).collect()
}

#[test]
fn bytes_survive_when_the_host_queues_everything_before_the_device_starts() {
    let complaints = complaints_about(|gpu| {
        let outcome = relay(gpu, &sizes(), 256 * MIB, true).unwrap();
        assert_eq!(outcome.intact, sizes().len());
        // Without reuse on the stream, each tensor would take its size twice.
        assert!(outcome.stats.peak_reserved < sizes().iter().sum::<usize>() * 3 / 2, "{outcome:?}");
    });
    assert_eq!(complaints, [""; 0]);
}

#[test]
fn bytes_survive_when_the_streams_share_a_tenth_of_what_passes_through() {
    let complaints = complaints_about(|gpu| {
        assert_eq!(relay(gpu, &sizes(), 8 * MIB, false).unwrap().intact, sizes().len());
    });
    assert_eq!(complaints, [""; 0]);
}

#[test]
fn the_layers_do_report_a_leaked_region() {
    let complaints = complaints_about(|gpu| {
        let flags = vk::MemoryPropertyFlags::DEVICE_LOCAL;
        DeviceMemory { gpu: Arc::clone(gpu), flags }.allocate(MIB).unwrap();
    });
    assert!(complaints.iter().any(|it| it.contains("vkDestroyDevice")), "{complaints:?}");
}
