//! Sends a run's counts and inputs through memory that was taken at load. wgpu's own staging memory is taken for each
//! write, and a lack of it loses the device.

use kvern_plan::Error;
use wgpu::{BufferUsages, MapMode};

use crate::Gpu;
use crate::device::Buffer;
use crate::mapping::Mapping;

/// One buffer for each thing that is sent.
pub struct Staging(Vec<Buffer>);

impl Staging {
    pub fn new(gpu: &Gpu, sizes: impl Iterator<Item = usize>) -> Result<Self, Error> {
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        sizes
            .map(|bytes| gpu.buffer("staging inputs", bytes.max(4), usage))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Waits for the device, and submits a copy of each thing's bytes to the start of its target.
    pub fn send<'a>(
        &self,
        gpu: &Gpu,
        things: impl Iterator<Item = (&'a [u8], &'a Buffer)>,
    ) -> Result<(), Error> {
        let copies = self.0.iter().zip(things).filter(|(_, (bytes, _))| !bytes.is_empty());
        let copies: Vec<_> = copies
            .map(|(staged, thing)| (Mapping::start(staged, MapMode::Write, thing.0.len()), staged, thing))
            .collect();
        gpu.wait()?;
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        for (mapping, staged, (bytes, target)) in copies {
            mapping.finish(|range| staged.get_mapped_range_mut(range))?.copy_from_slice(bytes);
            staged.unmap();
            encoder.copy_buffer_to_buffer(staged, 0, target, 0, bytes.len() as u64);
        }
        gpu.queue.submit([encoder.finish()]);
        Ok(())
    }
}
