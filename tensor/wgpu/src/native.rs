//! What only the API under wgpu can do: say how much memory is free, and share a buffer with the host.

#![allow(unsafe_code, reason = "it calls Metal and Vulkan")]

use wgpu::hal::{self, Device as _};
use wgpu::{BufferDescriptor, BufferUses};

#[cfg(target_vendor = "apple")]
type Native = hal::api::Metal;
#[cfg(not(target_vendor = "apple"))]
type Native = hal::api::Vulkan;

const OPENED: &str = "only the system's own API is opened";

/// What Metal recommends that a program keep to, less what this one has. It counts the `_held` bytes itself.
#[cfg(target_vendor = "apple")]
pub fn free_bytes(adapter: &wgpu::Adapter, _held: usize) -> usize {
    use objc2_metal::MTLDevice;

    // SAFETY: it is only asked, and not kept.
    let native = unsafe { adapter.as_hal::<Native>() }.expect(OPENED);
    let device = native.raw_device();
    (device.recommendedMaxWorkingSetSize() as usize).saturating_sub(device.currentAllocatedSize())
}

/// What is left of the driver's budget, or if it keeps none, of the memory after the `held` bytes.
#[cfg(not(target_vendor = "apple"))]
pub fn free_bytes(adapter: &wgpu::Adapter, held: usize) -> usize {
    use ash::vk;

    /// Past this percentage of the memory that it offers, a driver would move buffers to the host's, silently.
    const USABLE: u64 = 97;

    // SAFETY: it is only asked, and not kept.
    let native = unsafe { adapter.as_hal::<Native>() }.expect(OPENED);
    let (instance, device) = (native.shared_instance(), native.raw_physical_device());
    let has_budget = instance.instance_api_version() >= vk::API_VERSION_1_1
        && native.physical_device_capabilities().supports_extension(ash::ext::memory_budget::NAME);
    let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
    // SAFETY: the device is the instance's, and both have the version and the extension that the second call needs.
    let memory = unsafe {
        if has_budget {
            let mut properties = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
            instance.raw_instance().get_physical_device_memory_properties2(device, &mut properties);
        }
        instance.raw_instance().get_physical_device_memory_properties(device)
    };
    let heaps = memory.memory_heaps_as_slice().iter().enumerate().map(|(index, heap)| {
        let offered = if has_budget { budget.heap_budget[index] } else { heap.size };
        (heap.flags, (offered / 100 * USABLE).saturating_sub(budget.heap_usage[index]))
    });
    // An integrated GPU calls only a small heap its own, and reads the others as fast.
    let free = if crate::settings::shares_memory(adapter) {
        heaps.map(|(_, free)| free).sum()
    } else {
        heaps
            .filter(|(flags, _)| flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL))
            .map(|(_, free)| free)
            .max()
            .unwrap_or(0)
    };
    (free as usize).saturating_sub(if has_budget { 0 } else { held })
}

/// A buffer for kernels that the host fills where it lies. wgpu's own would first be filled with zeros, on one thread.
#[derive(Clone)]
pub struct Shared(pub wgpu::Buffer);

impl Shared {
    /// `None` if there is no room.
    pub fn new(device: &wgpu::Device, descriptor: &BufferDescriptor) -> Option<Self> {
        let native = hal::BufferDescriptor {
            label: descriptor.label,
            size: descriptor.size,
            usage: BufferUses::MAP_WRITE
                | BufferUses::STORAGE_READ_ONLY
                | BufferUses::COPY_SRC
                | BufferUses::COPY_DST,
            memory_flags: hal::MemoryFlags::empty(),
        };
        // SAFETY: wgpu takes over a buffer of this device that has the size and the uses that it is told of. What is
        // never written is padding, which no result depends on.
        unsafe {
            let (buffer, _) = device.as_hal::<Native>().expect(OPENED).create_buffer(&native).ok()?;
            Some(Self(device.create_buffer_from_hal::<Native>(buffer, descriptor)))
        }
    }

    /// # Safety
    /// The buffer is the device's. No work has been submitted that uses it, and no other thread is writing it.
    pub unsafe fn write(
        &self,
        device: &wgpu::Device,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), hal::DeviceError> {
        let range = offset as u64..(offset + bytes.len()) as u64;
        assert!(range.end <= self.0.size());
        // SAFETY: it was made to be mapped, the range lies within it, and the caller has it to itself.
        unsafe {
            let (device, buffer) = device.as_hal::<Native>().zip(self.0.as_hal::<Native>()).expect(OPENED);
            let mapping = device.map_buffer(&buffer, range.clone())?;
            mapping.ptr.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            if !mapping.is_coherent {
                device.flush_mapped_ranges(&buffer, [range].into_iter());
            }
            device.unmap_buffer(&buffer);
        }
        Ok(())
    }
}
