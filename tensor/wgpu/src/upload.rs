//! Sends weights and state through one staging buffer. wgpu's own staging memory is taken for each write, and a lack of
//! it loses the device.

use kvern_plan::Error;
use wgpu::{BufferUsages, MapMode};

use crate::Gpu;
use crate::device::Buffer;
use crate::mapping::Mapping;

/// The most that is staged at once, so that weights are never in the host's memory a second time.
pub const UPLOAD_BYTES: usize = 4 << 20;

pub struct Uploader<'a> {
    gpu: &'a Gpu,
    staging: Buffer,
    /// What has been written since the last flush, end to end, and where each part goes.
    bytes: Vec<u8>,
    copies: Vec<Copy>,
}

struct Copy {
    target: wgpu::Buffer,
    offset: usize,
    len: usize,
}

impl<'a> Uploader<'a> {
    /// For writes of about so many bytes in all.
    pub fn new(gpu: &'a Gpu, bytes: usize) -> Result<Self, Error> {
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let staging = gpu.buffer("staging uploads", bytes.clamp(4, UPLOAD_BYTES), usage)?;
        Ok(Self { gpu, staging, bytes: Vec::new(), copies: Vec::new() })
    }

    /// The offset and the length are whole words. The bytes may wait until the next flush.
    pub fn write(&mut self, target: &Buffer, mut offset: usize, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let room = self.staging.size() as usize - self.bytes.len();
            let (now, later) = bytes.split_at(bytes.len().min(room));
            self.bytes.extend(now);
            self.copies.push(Copy { target: wgpu::Buffer::clone(target), offset, len: now.len() });
            if now.len() == room {
                self.flush()?;
            }
            (offset, bytes) = (offset + now.len(), later);
        }
        Ok(())
    }

    /// Waits for the device, and submits all that has been written.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.bytes.is_empty() {
            return Ok(());
        }
        let mapping = Mapping::start(&self.staging, MapMode::Write, self.bytes.len());
        self.gpu.wait()?;
        mapping.finish(|range| self.staging.get_mapped_range_mut(range))?.copy_from_slice(&self.bytes);
        self.staging.unmap();
        let (mut encoder, mut start) = (self.gpu.device.create_command_encoder(&Default::default()), 0);
        for Copy { target, offset, len } in self.copies.drain(..) {
            encoder.copy_buffer_to_buffer(&self.staging, start, &target, offset as u64, len as u64);
            start += len as u64;
        }
        self.gpu.queue.submit([encoder.finish()]);
        self.bytes.clear();
        Ok(())
    }
}
