//! Opening a device.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use ash::ext::debug_utils;
use ash::vk;

use crate::Result;

/// What the validation layers have said. It outlives the device, so it has leaks too.
pub type Complaints = Arc<Mutex<Vec<String>>>;

/// The first device of the machine, with one queue and timeline semaphores.
pub struct Gpu {
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub device: ash::Device,
    pub family: u32,
    pub queue: Mutex<vk::Queue>,
    validation: Option<(debug_utils::Instance, vk::DebugUtilsMessengerEXT, Complaints)>,
    _loader: ash::Entry,
}

impl Gpu {
    /// With `complaints`, the validation layers run, and their warnings and errors go there.
    pub fn open(complaints: Option<Complaints>) -> Result<Arc<Self>> {
        // SAFETY: the system's Vulkan loader is sound to load, and stays loaded as long as `Self`.
        let loader = unsafe { ash::Entry::load() }?;
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);
        let (layers, extensions) =
            ([c"VK_LAYER_KHRONOS_validation".as_ptr()], [debug_utils::NAME.as_ptr()]);
        if complaints.is_some() {
            info = info.enabled_layer_names(&layers).enabled_extension_names(&extensions);
        }
        // SAFETY: all that `info` points to outlives the call.
        let instance = unsafe { loader.create_instance(&info, None) }?;
        let validation = complaints.map(|it| listen(&loader, &instance, it)).transpose()?;

        // SAFETY: the instance is live.
        let physical = *unsafe { instance.enumerate_physical_devices() }?
            .first()
            .ok_or("there is no Vulkan device")?;
        // SAFETY: the physical device is the instance's.
        let families = unsafe { instance.get_physical_device_queue_family_properties(physical) };
        let family =
            families.iter().position(|it| it.queue_flags.contains(vk::QueueFlags::COMPUTE));
        let family = family.ok_or("the device has no compute queue")? as u32;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(family)
            .queue_priorities(&[1.0])];
        let mut features = vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);
        let info =
            vk::DeviceCreateInfo::default().queue_create_infos(&queues).push_next(&mut features);
        // SAFETY: the family is the device's, and all that `info` points to outlives the call.
        let device = unsafe { instance.create_device(physical, &info, None) }?;
        // SAFETY: the device was made with this queue.
        let queue = Mutex::new(unsafe { device.get_device_queue(family, 0) });
        Ok(Arc::new(Self {
            instance,
            physical,
            device,
            family,
            queue,
            validation,
            _loader: loader,
        }))
    }

    /// The driver's name for the device.
    pub fn name(&self) -> String {
        // SAFETY: the physical device is the instance's.
        let properties = unsafe { self.instance.get_physical_device_properties(self.physical) };
        properties.device_name_as_c_str().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The first of the memory types in the mask `allowed` that has `flags`.
    pub fn memory_type(&self, allowed: u32, flags: vk::MemoryPropertyFlags) -> Option<u32> {
        // SAFETY: the physical device is the instance's.
        let properties =
            unsafe { self.instance.get_physical_device_memory_properties(self.physical) };
        let mut types = (0..).zip(properties.memory_types_as_slice());
        types
            .find(|(index, it)| allowed >> index & 1 == 1 && it.property_flags.contains(flags))
            .map(|(index, _)| index)
    }
}

fn listen(
    loader: &ash::Entry,
    instance: &ash::Instance,
    complaints: Complaints,
) -> Result<(debug_utils::Instance, vk::DebugUtilsMessengerEXT, Complaints)> {
    use vk::{
        DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind,
    };

    unsafe extern "system" fn note(
        _severity: Severity,
        _kind: Kind,
        data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
        complaints: *mut c_void,
    ) -> vk::Bool32 {
        // SAFETY: the layer's message is valid during the call, and `Gpu` keeps the list alive.
        let (message, complaints) =
            unsafe { ((*data).message_as_c_str(), &*complaints.cast::<Mutex<Vec<String>>>()) };
        complaints.lock().unwrap().push(message.unwrap_or_default().to_string_lossy().into_owned());
        vk::FALSE
    }

    let info = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
        .pfn_user_callback(Some(note))
        .user_data(Arc::as_ptr(&complaints).cast_mut().cast());
    let utils = debug_utils::Instance::new(loader, instance);
    // SAFETY: the instance was made with the extension.
    let messenger = unsafe { utils.create_debug_utils_messenger(&info, None) }?;
    Ok((utils, messenger, complaints))
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: whatever was made from the device holds an `Arc` of `self`, so it is gone.
        unsafe {
            self.device.destroy_device(None);
            if let Some((utils, messenger, _)) = &self.validation {
                utils.destroy_debug_utils_messenger(*messenger, None);
            }
            self.instance.destroy_instance(None);
        }
    }
}
