//! Brings words from the device to the host.

use std::ops::Range;

use kvern_plan::Error;
use wgpu::{BufferUsages, CommandEncoder, MapMode};

use crate::Gpu;
use crate::device::Buffer;
use crate::mapping::Mapping;

/// Memory that the device copies to and the host reads.
pub struct Readback(Buffer);

impl Readback {
    pub fn new(gpu: &Gpu, purpose: &str, bytes: usize) -> Result<Self, Error> {
        gpu.buffer(purpose, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST).map(Self)
    }

    /// The first `len` words of a buffer, by a submission of their own.
    pub fn once(gpu: &Gpu, source: &Buffer, len: usize) -> Result<Vec<f32>, Error> {
        Self::range(gpu, source, 0..len)
    }

    /// These words of a buffer, by a submission of their own.
    pub fn range(gpu: &Gpu, source: &Buffer, range: Range<usize>) -> Result<Vec<f32>, Error> {
        let (readback, mut words) = (Self::new(gpu, "reading back", 4 * range.len().max(1))?, Vec::new());
        readback.request(gpu, source, range.clone());
        readback.read(gpu, range.len(), &mut words).map(|()| words)
    }

    /// Submits a copy of these words of a buffer.
    pub fn request(&self, gpu: &Gpu, source: &Buffer, range: Range<usize>) {
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(source, 4 * range.start as u64, &self.0, 0, 4 * range.len() as u64);
        gpu.queue.submit([encoder.finish()]);
    }

    pub fn record(&self, encoder: &mut CommandEncoder, source: &Buffer, len: usize) {
        encoder.copy_buffer_to_buffer(source, 0, &self.0, 0, 4 * len as u64);
    }

    /// Waits for the device, even if no word is wanted, so that its failure is not missed.
    pub fn read(&self, gpu: &Gpu, len: usize, words: &mut Vec<f32>) -> Result<(), Error> {
        let mapping = Mapping::start(&self.0, MapMode::Read, 4 * len.max(1));
        gpu.wait()?;
        let bytes = mapping.finish(|range| self.0.get_mapped_range(range))?;
        bytemuck::cast_slice(&bytes)[..len].clone_into(words);
        drop(bytes);
        self.0.unmap();
        Ok(())
    }
}
