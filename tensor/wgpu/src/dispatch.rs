//! A launch with its pipeline and bind groups, which are made ahead of any run.

use kvern_graph::ValueId;
use kvern_plan::Plan;
use wgpu::{BindGroup, ComputePass};

use crate::Gpu;
use crate::buffers::Buffers;
use crate::launch::{Binding, Launch, Resource};
use crate::pipelines::Pipeline;
use crate::shader::DISPATCH_ROW;

pub struct Dispatch {
    pipeline: Pipeline,
    bindings: Vec<Binding>,
    /// One for each piece of the weight that has most. One with fewer repeats its last.
    groups: Vec<BindGroup>,
}

impl Dispatch {
    /// It cannot run until it is [bound](Self::bind).
    pub fn new(pipeline: Pipeline, bindings: Vec<Binding>) -> Self {
        Self { pipeline, bindings, groups: Vec::new() }
    }

    pub fn uses(&self, plan: &Plan<Vec<Launch>>, state: ValueId) -> bool {
        let owner = |value: ValueId| plan.graph().owner(value);
        self.bindings
            .iter()
            .any(|binding| matches!(binding.resource, Resource::Value(id) if owner(id) == owner(state)))
    }

    pub fn bind(&mut self, gpu: &Gpu, plan: &Plan<Vec<Launch>>, buffers: &Buffers, step: usize, label: &str) {
        let pieces = self.bindings.iter().filter_map(|binding| match binding.resource {
            Resource::Planes(weight) => Some(buffers.pieces(weight).len()),
            _ => None,
        });
        let group = |piece: usize| {
            let places = self.bindings.iter().map(|binding| match binding.resource {
                Resource::Value(value) => (buffers.of(plan, value), 0),
                Resource::Planes(weight) => {
                    let pieces = buffers.pieces(weight);
                    (&pieces[piece.min(pieces.len() - 1)], 0)
                }
                Resource::Lists(output) => (&buffers.lists[&output], 0),
                Resource::Scratch(offset) => (buffers.scratch(plan, step), offset as u64),
                Resource::Fault => (&buffers.fault, 0),
            });
            let places = [(&buffers.counts, 0)].into_iter().chain(places);
            let entries = places.zip(0..).map(|((buffer, offset), binding)| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: None }),
            });
            let (label, layout, entries) = (Some(label), &self.pipeline.layout, &entries.collect::<Vec<_>>());
            gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries })
        };
        self.groups = (0..pieces.max().unwrap_or(1)).map(group).collect();
    }

    pub fn record(&self, pass: &mut ComputePass, workgroups: usize) {
        if workgroups == 0 {
            return;
        }
        let rows = u32::try_from(workgroups.div_ceil(DISPATCH_ROW)).unwrap_or(u32::MAX);
        pass.set_pipeline(&self.pipeline.pipeline);
        for group in &self.groups {
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(workgroups.min(DISPATCH_ROW) as u32, rows, 1);
        }
    }
}
