//! AMD's compiler, which Mesa runs without a card, keeps the hot shaders in registers and within a budget.

#![cfg(target_os = "linux")]

use std::collections::HashMap;

use ash::{khr, vk};
use kvern_base::testing::in_child;
use kvern_graph::{Activation, Builder, Graph, PageMap};
use kvern_quant::DType;
use kvern_wgpu::Features;
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};

const DRIVER: [(&str, &str); 2] =
    [("VK_ICD_FILENAMES", "/usr/share/vulkan/icd.d/radeon_icd.x86_64.json"), ("RADV_FORCE_FAMILY", "navi21")];

/// A name, a line that only that kernel has, and its most instructions for each kind of weight: a tenth over Mesa 22.3's.
const MATMULS: [(&str, &str, [u64; 3]); 6] = [
    ("one token, normed", "const TOKENS_0 = 1u;", [440, 550, 420]),
    ("four tokens, normed", "const TOKENS_0 = 4u;", [640, 740, 520]),
    ("prefill, normed", "const DEPTH", [1070, 1210, 960]),
    ("one token", "const TOKENS_0 = 1u;", [970, 1140, 720]),
    ("four tokens", "const TOKENS_0 = 4u;", [1710, 1900, 1350]),
    ("prefill", "const DEPTH", [1290, 1370, 1240]),
];
const WEIGHTS: [DType; 3] = [DType::Q4_K, DType::Q6_K, DType::Q8_0];
const ATTENTION: [(&str, &str, u64); 2] =
    [("attention, decoding", "const TILE = 4u;", 580), ("attention, prefill", "const TILE = 16u;", 1300)];

/// Half of the feed-forward block of an 8B Llama.
fn matmul(dtype: DType, is_normed: bool) -> Graph {
    let g = Builder::new();
    let x = g.input("x", DType::F32, (g.count("tokens", 512), 4096));
    let linear = |x, name| kvern_graph::Tensor::linear(x, g.weight(name, dtype, [4096, 4096]));
    let normed = || x.rms_norm(g.weight("gains", DType::F32, [4096]), 1e-5);
    let gated = |x| linear(x, "gate").glu(linear(x, "up"), Activation::Silu);
    g.output("y", if is_normed { gated(normed()) } else { x + linear(x, "down") });
    g.finish().unwrap()
}

fn attention() -> Graph {
    let g = Builder::new();
    let tokens = g.count("tokens", 512);
    let [keys, values] = ["keys", "values"].map(|name| g.pages(name, DType::F16, [256, 8, 32, 128]));
    let (spans, page_table) =
        (g.input("spans", DType::I32, (tokens, 3)), g.input("table", DType::I32, [1, 256]));
    let queries = g.input("queries", DType::F32, (tokens, 32, 128));
    g.output("y", queries.paged_attention(keys, values, PageMap { spans, page_table }, 0.1));
    g.finish().unwrap()
}

/// As wgpu translates it for a driver that guards its buffers itself. It gives also the number of bindings.
fn spirv(source: &str) -> (Vec<u32>, u32) {
    let module = naga::front::wgsl::parse_str(source).unwrap();
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).unwrap();
    let options = spv::Options {
        lang_version: (1, 5),
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        ..Default::default()
    };
    (spv::write_vec(&module, &info, &options, None).unwrap(), source.matches("@binding").count() as u32)
}

/// What the compiler says of a shader, by name.
fn statistics(source: &str) -> HashMap<String, u64> {
    let (code, bindings) = spirv(source);
    let kind = |index| {
        if index == 0 { vk::DescriptorType::UNIFORM_BUFFER } else { vk::DescriptorType::STORAGE_BUFFER }
    };
    let bindings = Vec::from_iter((0..bindings).map(|index| {
        let binding = vk::DescriptorSetLayoutBinding::default().binding(index).descriptor_count(1);
        binding.descriptor_type(kind(index)).stage_flags(vk::ShaderStageFlags::COMPUTE)
    }));
    // SAFETY: each call takes handles that those before it made, and structures that outlive it. Nothing is run.
    unsafe {
        let entry = ash::Entry::load().unwrap();
        let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
        let instance = entry
            .create_instance(&vk::InstanceCreateInfo::default().application_info(&application), None)
            .unwrap();
        let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
        let extensions = [khr::pipeline_executable_properties::NAME.as_ptr()];
        let wanted =
            vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_extension_names(&extensions);
        let device =
            instance.create_device(instance.enumerate_physical_devices().unwrap()[0], &wanted, None).unwrap();

        let set = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        let sets = [device.create_descriptor_set_layout(&set, None).unwrap()];
        let layout = device
            .create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)
            .unwrap();
        let module =
            device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None).unwrap();
        let stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(c"main");
        let wanted = vk::ComputePipelineCreateInfo::default()
            .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
            .stage(stage)
            .layout(layout);
        let pipeline =
            device.create_compute_pipelines(vk::PipelineCache::null(), &[wanted], None).unwrap()[0];

        let properties = khr::pipeline_executable_properties::Device::new(&instance, &device);
        let found = properties
            .get_pipeline_executable_statistics(&vk::PipelineExecutableInfoKHR::default().pipeline(pipeline));
        let named = |each: &vk::PipelineExecutableStatisticKHR| {
            (each.name_as_c_str().unwrap().to_string_lossy().into(), each.value.u64)
        };
        let found = found.unwrap().iter().map(named).collect();
        // The driver's threads must end before its library is unloaded.
        device.destroy_device(None);
        instance.destroy_instance(None);
        found
    }
}

#[test]
#[ignore = "needs Mesa's driver for AMD, but no card"]
fn the_hot_shaders_do_not_spill_and_keep_to_their_budgets() {
    let table = in_child(&DRIVER, || {
        let matmuls = MATMULS.into_iter().flat_map(|(name, line, budgets)| {
            let each = WEIGHTS.into_iter().zip(budgets);
            each.map(move |(dtype, budget)| {
                (format!("{dtype}, {name}"), matmul(dtype, name.ends_with("normed")), line, budget)
            })
        });
        let attentions = ATTENTION.map(|(name, line, budget)| (name.into(), attention(), line, budget));
        for (name, graph, line, budget) in matmuls.chain(attentions) {
            let features = Features { subgroups: true, int8: true, ..Features::default() };
            let shaders = kvern_wgpu::shaders(&graph, features).unwrap();
            let found = statistics(shaders.iter().find(|source| source.contains(line)).unwrap());
            let spills = found["Spilled VGPRs"] + found["Spilled SGPRs"] + found["Scratch size"];
            let (instructions, registers) = (found["Instructions"], found["VGPRs"]);
            let verdict = if spills == 0 && instructions <= budget { "ok" } else { "FAILED" };
            eprintln!(
                "{verdict} {name}: {instructions} instructions of {budget}, {registers} registers, {spills} spills"
            );
        }
    });
    println!("{table}");
    assert_eq!(table.lines().filter(|line| line.starts_with("ok")).count(), 20);
}
