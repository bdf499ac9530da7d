//! Shows that the device ran all that was submitted. wgpu does not report a command buffer that fails on Metal.

use std::cell::Cell;

use kvern_plan::Error;
use wgpu::{BindGroup, BufferUsages, CommandBuffer, CommandEncoder, ComputePass, ComputePipeline};

use super::readback::Readback;
use crate::Gpu;
use crate::device::Buffer;

/// The device counts the passes that end, and the host those that it submits.
pub struct Receipts {
    pipeline: ComputePipeline,
    group: BindGroup,
    ended: Buffer,
    readback: Readback,
    submitted: Cell<u32>,
}

impl Receipts {
    pub fn new(gpu: &Gpu) -> Result<Self, Error> {
        let ended = gpu.buffer("receipts", 4, BufferUsages::STORAGE | BufferUsages::COPY_SRC)?;
        let pipeline = gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some("receipt"),
            layout: None,
            module: &gpu.device.create_shader_module(wgpu::include_wgsl!("../shaders/general/receipt.wgsl")),
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let entries = &[wgpu::BindGroupEntry { binding: 0, resource: ended.as_entire_binding() }];
        let layout = &pipeline.get_bind_group_layout(0);
        let group = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries });
        Ok(Self { pipeline, group, ended, readback: Readback::new(gpu, "receipts", 4)?, submitted: 0.into() })
    }

    /// It goes in the pass itself, which wgpu may give a command buffer of its own.
    pub fn sign(&self, mut pass: ComputePass) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.dispatch_workgroups(1, 1, 1);
    }

    /// This ends a run.
    pub fn collect(&self, encoder: &mut CommandEncoder) {
        self.readback.record(encoder, &self.ended, 1);
    }

    /// The commands hold one signed pass.
    pub fn submit(&self, gpu: &Gpu, commands: CommandBuffer) {
        self.submitted.set(self.submitted.get().wrapping_add(1));
        gpu.queue.submit([commands]);
    }

    /// Waits for the latest run. Once a pass is lost, every later check fails, since state may have been spoilt.
    pub fn check(&self, gpu: &Gpu) -> Result<(), Error> {
        let mut ended = Vec::new();
        self.readback.read(gpu, 1, &mut ended)?;
        if ended[0].to_bits() == self.submitted.get() {
            return Ok(());
        }
        Err(Error::Device("the GPU dropped some work, as it may when its memory or its time runs out".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Adapter, Api};

    #[test]
    #[ignore = "needs a Metal or Vulkan adapter"]
    fn a_pass_that_never_ends_is_noticed() {
        let gpu = &Gpu::open(&Adapter::best(Api::NATIVE).unwrap()).unwrap();
        let receipts = Receipts::new(gpu).unwrap();
        let run = |ends: bool| {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            if ends {
                receipts.sign(encoder.begin_compute_pass(&Default::default()));
            }
            receipts.collect(&mut encoder);
            receipts.submit(gpu, encoder.finish());
            receipts.check(gpu).is_ok()
        };
        assert_eq!([true, true, false, true].map(run), [true, true, false, false]);
    }
}
