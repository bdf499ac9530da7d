//! Brings words from the device to the host.

use std::sync::mpsc;

use kvern_plan::Error;
use wgpu::{BufferUsages, CommandEncoder, MapMode};

use crate::Gpu;
use crate::device::Buffer;

/// Memory that the device copies to and the host reads.
pub struct Readback(Buffer);

impl Readback {
    pub fn new(gpu: &Gpu, purpose: &str, bytes: usize) -> Result<Self, Error> {
        gpu.buffer(purpose, bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST).map(Self)
    }

    /// The first `len` words of a buffer, by a submission of their own.
    pub fn once(gpu: &Gpu, source: &Buffer, len: usize) -> Result<Vec<f32>, Error> {
        let (readback, mut words) = (Self::new(gpu, "reading back", 4 * len.max(1))?, Vec::new());
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        readback.record(&mut encoder, source, len);
        gpu.queue.submit([encoder.finish()]);
        readback.read(gpu, len, &mut words).map(|()| words)
    }

    pub fn record(&self, encoder: &mut CommandEncoder, source: &Buffer, len: usize) {
        encoder.copy_buffer_to_buffer(source, 0, &self.0, 0, 4 * len as u64);
    }

    /// Waits for the device, even if no word is wanted, so that its failure is not missed.
    pub fn read(&self, gpu: &Gpu, len: usize, words: &mut Vec<f32>) -> Result<(), Error> {
        let failure = |cause: String| Error::Device(format!("cannot read from the device: {cause}"));
        let (range, (sender, mapped)) = (..4 * len.max(1) as u64, mpsc::sync_channel(1));
        self.0.map_async(MapMode::Read, range, move |outcome| _ = sender.send(outcome));
        gpu.wait()?;
        // Another thread's wait may be the one that calls back.
        mapped
            .recv()
            .map_err(|error| failure(error.to_string()))?
            .map_err(|error| failure(error.to_string()))?;
        let bytes = self.0.get_mapped_range(range).map_err(|error| failure(error.to_string()))?;
        bytemuck::cast_slice(&bytes)[..len].clone_into(words);
        drop(bytes);
        self.0.unmap();
        Ok(())
    }
}
