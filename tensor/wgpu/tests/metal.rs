//! Every shader translates to Metal Shading Language, within Metal's limits. This needs no adapter.

use std::collections::HashSet;

use kvern_devices::conformance::cases;
use kvern_graph::Builder;
use kvern_quant::DType;
use kvern_wgpu::{Features, Matrices};
use naga::back::msl;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module, StorageAccess};

/// Metal has 31, but this is what kvern asks of every adapter, with the counts.
const MAX_BUFFERS: u32 = 17;
const MAX_WORKGROUP_BYTES: u32 = 32 << 10;
/// What every Vulkan GPU has too.
const MAX_THREADS: u32 = 256;

/// A shader that is valid and within the limits, and Metal's slot for each of its buffers.
fn checked(source: &str) -> Result<(Module, ModuleInfo, msl::EntryPointResources), String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let capabilities =
        Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP | Capabilities::COOPERATIVE_MATRIX;
    let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = info.map_err(|error| error.emit_to_string(source))?;
    let mut entry = msl::EntryPointResources { sizes_buffer: Some(MAX_BUFFERS as u8), ..Default::default() };
    let mut workgroup_bytes = 0;
    for (handle, variable) in module.global_variables.iter() {
        if variable.space == AddressSpace::WorkGroup && !info.get_entry_point(0)[handle].is_empty() {
            workgroup_bytes += module.types[variable.ty].inner.size(module.to_ctx()).next_multiple_of(16);
        }
        let Some(binding) = variable.binding else { continue };
        let mutable = matches!(variable.space, AddressSpace::Storage { access } if access.contains(StorageAccess::STORE));
        entry.resources.insert(
            binding,
            msl::BindTarget { buffer: Some(binding.binding as u8), mutable, ..Default::default() },
        );
    }
    let (buffers, threads) = (entry.resources.len() as u32, module.entry_points[0].workgroup_size[0]);
    if buffers > MAX_BUFFERS || workgroup_bytes > MAX_WORKGROUP_BYTES || threads > MAX_THREADS {
        return Err(format!(
            "{buffers} buffers, {workgroup_bytes} bytes of workgroup memory and {threads} threads"
        ));
    }
    Ok((module, info, entry))
}

fn translate(source: &str) -> Result<(), String> {
    let (module, info, entry) = checked(source)?;
    let per_entry_point_map = [("main".to_owned(), entry)].into();
    let options = msl::Options {
        lang_version: (2, 4),
        per_entry_point_map,
        fake_missing_bindings: false,
        ..Default::default()
    };
    let (_, translation) = msl::write_string(&module, &info, &options, &Default::default())
        .map_err(|error| error.to_string())?;
    translation.entry_point_names[0].clone().map(drop).map_err(|error| error.to_string())
}

/// Metal's matrices have a side of 8, and its subgroups 32 threads or on AMD's GPUs 64.
fn variants() -> impl Iterator<Item = Features> {
    let plain = [(false, false), (true, false), (false, true), (true, true)];
    let plain = plain.map(|(subgroups, int8)| Features { subgroups, int8, ..Features::default() });
    let matrices = [32, 64].map(|lanes| Features {
        matrices: Some(Matrices { side: 8, lanes, loads_vectors: false }),
        ..plain[1]
    });
    plain.into_iter().chain(matrices)
}

#[test]
#[ignore = "takes a minute"]
fn every_variant_of_every_shader_translates() {
    let mut seen = HashSet::new();
    // Casts run on the host.
    for case in cases().iter().filter(|case| !case.name().starts_with("cast")) {
        let (name, graph) = (case.name(), case.graph().unwrap());
        for features in variants() {
            for source in kvern_wgpu::shaders(&graph, features).unwrap() {
                if seen.insert(source.clone()) {
                    translate(&source).unwrap_or_else(|cause| panic!("{name}, with {features}: {cause}"));
                }
            }
        }
    }
    assert!(seen.len() > 1000, "{}", seen.len());
}

/// Only a real card has these, and the limits are all that kvern asks of one.
#[test]
fn vulkan_s_larger_matrices_keep_to_the_same_limits() {
    let names =
        ["linear Q4_K, 26 rows, gated", "linear F16, 130 rows, normed", "paged_attention F16, a prompt"];
    for (name, lanes) in names.into_iter().flat_map(|name| [(name, 32), (name, 64)]) {
        let graph = cases().iter().find(|case| case.name() == name).unwrap().graph().unwrap();
        let matrices = Some(Matrices { side: 16, lanes, loads_vectors: true });
        let features = Features { subgroups: true, matrices, ..Features::default() };
        let shaders = kvern_wgpu::shaders(&graph, features).unwrap();
        let source = shaders.iter().find(|source| source.contains("coop_mat16x16")).unwrap();
        checked(source).unwrap_or_else(|cause| panic!("{name}, with {lanes} lanes: {cause}"));
    }
}

#[test]
fn a_shader_beyond_the_limits_is_noticed() {
    let g = Builder::new();
    g.output("y", g.input("x", DType::F32, [4000]).softmax());
    let source = kvern_wgpu::shaders(&g.finish().unwrap(), Features::default()).unwrap().remove(0);
    translate(&source).unwrap();
    let larger = source.replace("array<vec4f, THREADS>", "array<vec4f, 8 * THREADS>");
    assert!(translate(&larger).unwrap_err().contains("34816 bytes"));
}
