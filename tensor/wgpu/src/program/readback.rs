//! Brings words from the device to the host.

use std::fmt::Display;
use std::ops::RangeTo;
use std::sync::mpsc;

use kvern_plan::Error;
use wgpu::{BufferAsyncError, BufferUsages, CommandEncoder, MapMode};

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
        let mapping = Mapping::start(&self.0, MapMode::Read, 4 * len.max(1));
        gpu.wait()?;
        let bytes = mapping.finish(|range| self.0.get_mapped_range(range))?;
        bytemuck::cast_slice(&bytes)[..len].clone_into(words);
        drop(bytes);
        self.0.unmap();
        Ok(())
    }
}

/// A request for the host to reach the start of a buffer.
pub struct Mapping(RangeTo<u64>, mpsc::Receiver<Result<(), BufferAsyncError>>);

impl Mapping {
    pub fn start(buffer: &Buffer, mode: MapMode, bytes: usize) -> Self {
        let (range, (sender, mapped)) = (..bytes as u64, mpsc::sync_channel(1));
        buffer.map_async(mode, range, move |outcome| _ = sender.send(outcome));
        Self(range, mapped)
    }

    /// The device must have been waited for. Another thread's wait may be the one that calls back.
    pub fn finish<T, E: Display>(self, view: impl FnOnce(RangeTo<u64>) -> Result<T, E>) -> Result<T, Error> {
        let failure =
            |cause: &dyn Display| Error::Device(format!("cannot reach the device's memory: {cause}"));
        self.1.recv().map_err(|error| failure(&error))?.map_err(|error| failure(&error))?;
        view(self.0).map_err(|error| failure(&error))
    }
}
