//! A launch with its pipeline and bind groups, which are made ahead of any run.

use std::collections::HashMap;

use kvern_graph::ValueId;
use kvern_plan::Plan;
use wgpu::{BindGroup, BindGroupLayout, BufferBindingType, ComputePass, ComputePipeline};

use crate::Gpu;
use crate::buffers::Buffers;
use crate::launch::{Binding, Launch, Resource};
use crate::shader::{DISPATCH_ROW, Shader};

/// Pipelines by their source, since a model's layers have the same.
pub type Pipelines = HashMap<String, (ComputePipeline, BindGroupLayout)>;

pub struct Dispatch {
    pipeline: ComputePipeline,
    layout: BindGroupLayout,
    bindings: Vec<Binding>,
    /// One for each piece of its weight, or else just one.
    groups: Vec<BindGroup>,
}

impl Dispatch {
    /// It cannot run until it is [bound](Self::bind).
    pub fn new(
        gpu: &Gpu,
        Shader { source, bindings }: Shader,
        label: &str,
        pipelines: &mut Pipelines,
    ) -> Self {
        let made = pipelines
            .entry(source)
            .or_insert_with_key(|source| compile(&gpu.device, source, &bindings, label));
        Self { pipeline: made.0.clone(), layout: made.1.clone(), bindings, groups: Vec::new() }
    }

    pub fn uses(&self, plan: &Plan<Vec<Launch>>, state: ValueId) -> bool {
        let owner = |value: ValueId| plan.graph().owner(value);
        self.bindings
            .iter()
            .any(|binding| matches!(binding.resource, Resource::Value(id) if owner(id) == owner(state)))
    }

    pub fn bind(&mut self, gpu: &Gpu, plan: &Plan<Vec<Launch>>, buffers: &Buffers, step: usize, label: &str) {
        let pieces = self.bindings.iter().find_map(|binding| match binding.resource {
            Resource::Planes(weight) => Some(buffers.pieces(weight).len()),
            _ => None,
        });
        let group = |piece: usize| {
            let places = self.bindings.iter().map(|binding| match binding.resource {
                Resource::Value(value) => (buffers.of(plan, value), 0),
                Resource::Planes(weight) => (&buffers.pieces(weight)[piece], 0),
                Resource::Scratch(offset) => (buffers.scratch(plan, step), offset as u64),
                Resource::Fault => (&buffers.fault, 0),
            });
            let places = [(&buffers.counts, 0)].into_iter().chain(places);
            let entries = places.zip(0..).map(|((buffer, offset), binding)| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer, offset, size: None }),
            });
            let (label, layout, entries) = (Some(label), &self.layout, &entries.collect::<Vec<_>>());
            gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label, layout, entries })
        };
        self.groups = (0..pieces.unwrap_or(1)).map(group).collect();
    }

    pub fn record(&self, pass: &mut ComputePass, workgroups: usize) {
        if workgroups == 0 {
            return;
        }
        let rows = u32::try_from(workgroups.div_ceil(DISPATCH_ROW)).unwrap_or(u32::MAX);
        pass.set_pipeline(&self.pipeline);
        for group in &self.groups {
            pass.set_bind_group(0, group, &[]);
            pass.dispatch_workgroups(workgroups.min(DISPATCH_ROW) as u32, rows, 1);
        }
    }
}

fn compile(
    device: &wgpu::Device,
    source: &str,
    bindings: &[Binding],
    label: &str,
) -> (ComputePipeline, BindGroupLayout) {
    let label = Some(label);
    let storage =
        bindings.iter().map(|binding| BufferBindingType::Storage { read_only: !binding.is_written });
    let kinds = [BufferBindingType::Uniform].into_iter().chain(storage);
    let entries = kinds.zip(0..).map(|(ty, binding)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    });
    let entries = &entries.collect::<Vec<_>>();
    let group = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries });
    let layout =
        wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&group)], immediate_size: 0 };

    let module = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
    // The counter that would bound each loop stops drivers from unrolling, and so from keeping arrays in registers.
    let checks =
        wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    #[allow(unsafe_code, reason = "wgpu has no safe way to say this")]
    // SAFETY: indices are still checked, and every loop of the kernels ends: each counts towards a bound below 2³¹.
    let module = unsafe { device.create_shader_module_trusted(module, checks) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    (pipeline, group)
}
