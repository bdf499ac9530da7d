//! Compiles shaders, and keeps the driver's code for them on disk.

use std::collections::BTreeMap;
use std::convert::Infallible;

use kvern_base::log;
use kvern_plan::cache;
use wgpu::{BindGroupLayout, BufferBindingType, ComputePipeline, PipelineCache};

use crate::Gpu;
use crate::shader::Shader;

const FOLDER: &str = "pipelines";
/// Fewer are not worth a file.
const FEWEST_KEPT: usize = 16;

#[derive(Clone)]
pub struct Pipeline {
    pub pipeline: ComputePipeline,
    pub layout: BindGroupLayout,
}

/// The pipelines of these labelled shaders, by their source, since a model's layers have the same.
pub fn compile_all<'a>(
    gpu: &Gpu,
    shaders: impl Iterator<Item = (&'a Shader, &'a str)>,
) -> BTreeMap<&'a str, Pipeline> {
    let distinct =
        BTreeMap::from_iter(shaders.map(|(shader, label)| (shader.source.as_str(), (shader, label))));
    let compile_with = |cache: Option<&PipelineCache>| {
        let compiled = distinct
            .iter()
            .map(|(&source, (shader, label))| (source, compile(&gpu.device, shader, label, cache)));
        compiled.collect()
    };
    log::debug!("making {} pipelines", distinct.len());
    if !gpu.settings.caches_pipelines || distinct.len() < FEWEST_KEPT {
        return compile_with(None);
    }
    let open = |data: Option<&[u8]>| {
        #[allow(unsafe_code, reason = "the driver trusts the data")]
        // SAFETY: any data came from `get_data` on this adapter and driver, and has passed its checksum.
        unsafe {
            gpu.device.create_pipeline_cache(&wgpu::PipelineCacheDescriptor {
                label: None,
                data,
                fallback: true,
            })
        }
    };
    let mut compiled = None;
    let Ok(data) = cache::kept(FOLDER, (&gpu.identity, Vec::from_iter(distinct.keys())), || {
        let cache = open(None);
        compiled = Some(compile_with(Some(&cache)));
        Ok::<_, Infallible>(cache.get_data().unwrap_or_default())
    });
    compiled.unwrap_or_else(|| {
        log::debug!("they were kept on disk");
        compile_with(Some(&open(Some(&data))))
    })
}

fn compile(
    device: &wgpu::Device,
    Shader { source, bindings }: &Shader,
    label: &str,
    cache: Option<&PipelineCache>,
) -> Pipeline {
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
        cache,
    });
    Pipeline { pipeline, layout: group }
}
