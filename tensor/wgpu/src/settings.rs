//! What an adapter offers, less what the environment takes away.

use std::{env, fmt};

use kvern_base::bytes_in;
use wgpu::{Backend, CooperativeScalarType, DeviceType};

use crate::kernels::Kernels;

const WITHOUT: &str = "KVERN_GPU_WITHOUT";
const OPTIONAL: [&str; 6] = ["f16", "subgroups", "int8", "matrices", "vectors", "unified"];
/// Shaders count bytes in 32 bits.
const MAX_BINDING: u64 = 1 << 31;
/// No kernel uses more. It is what Apple's GPUs have.
const WORKGROUP_BYTES: u32 = 32 << 10;
/// No kernel has more in a workgroup. Vulkan promises only 128.
const WORKGROUP_THREADS: u32 = 256;
/// No kernel binds more storage buffers.
pub const MOST_BINDINGS: usize = 16;
/// Its PCI vendor number.
const AMD: u32 = 0x1002;

/// What kernels use where there is any, and otherwise do without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Sums across a subgroup.
    pub subgroups: bool,
    /// Dot products of four bytes.
    pub int8: bool,
    /// Cooperative matrices, which need subgroups.
    pub matrices: Option<Matrices>,
    /// The driver ends long loops early, which kernels must notice.
    pub cuts_loops: bool,
    /// Even after a barrier, a thread may miss another's write to a buffer that is not declared coherent.
    pub needs_coherence: bool,
}

/// Square matrices of half precision, whose products a subgroup sums in single precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Matrices {
    /// 8 or 16.
    pub side: usize,
    /// The most threads in a subgroup: a power of two, from 8 to 64.
    pub lanes: usize,
    /// Whether they can be loaded from an array of vectors.
    pub loads_vectors: bool,
}

impl Matrices {
    fn of(adapter: &wgpu::Adapter, allows_vectors: bool) -> Option<Self> {
        let (info, offered) = (adapter.get_info(), adapter.cooperative_matrix_properties());
        let usable = offered.iter().filter(|kind| {
            (kind.ab_type, kind.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
                && [kind.n_size, kind.k_size] == [kind.m_size; 2]
        });
        // wgpu gives the same range for every Mac, and Apple's own GPUs have 32.
        let is_apple = info.backend == Backend::Metal && info.name.starts_with("Apple");
        let lanes = if is_apple { 32 } else { info.subgroup_max_size as usize };
        let side = usable.map(|kind| kind.m_size as usize).max()?;
        let loads_vectors = info.backend == Backend::Vulkan && allows_vectors;
        (8..=64).contains(&lanes).then_some(Self { side, lanes, loads_vectors })
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain =
            [("subgroups", self.subgroups), ("int8", self.int8)].map(|(name, on)| on.then(|| name.into()));
        let matrices = self.matrices.map(|Matrices { side, .. }| format!("{side}×{side} matrices"));
        let used: Vec<String> = plain.into_iter().chain([matrices]).flatten().collect();
        f.write_str(&if used.is_empty() { "no optional features".into() } else { used.join(", ") })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub kernels: Kernels,
    /// Whether the host can write straight into the memory that kernels read.
    pub is_unified: bool,
    pub caches_pipelines: bool,
    /// The most bytes that kvern may take, though the adapter may have fewer.
    pub memory_bytes: usize,
}

impl Settings {
    pub fn of(adapter: &wgpu::Adapter) -> Result<Self, String> {
        let (offered, limits, info) = (adapter.features(), adapter.limits(), adapter.get_info());
        check_limits(&info.name, &limits)?;
        let without = env::var(WITHOUT).unwrap_or_default();
        let without = Vec::from_iter(without.split(',').map(str::trim).filter(|word| !word.is_empty()));
        if let Some(word) = without.iter().find(|word| !OPTIONAL.contains(word)) {
            return Err(format!("{WITHOUT} holds {word:?}, which is none of {}", OPTIONAL.join(", ")));
        }
        let allows = |word| !without.contains(&word);
        let subgroups =
            offered.contains(wgpu::Features::SUBGROUP) && !subgroups_vary(&info) && allows("subgroups");
        let has_matrices = offered.contains(MATRICES) && subgroups && allows("f16") && allows("matrices");
        let features = Features {
            subgroups,
            // Metal has no such instruction. wgpu uses Vulkan's where there is one, but does not tell.
            int8: info.backend == Backend::Vulkan && allows("int8"),
            matrices: Matrices::of(adapter, allows("vectors")).filter(|_| has_matrices),
            cuts_loops: info.name.starts_with("llvmpipe"),
            // Metal's buffers are coherent within a workgroup. Every Vulkan adapter offers the declaration.
            needs_coherence: info.backend == Backend::Vulkan,
        };
        let binding_bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MAX_BINDING) as usize;
        let piece_bytes = bytes_in("KVERN_GPU_BINDING")?.min(binding_bytes);
        Ok(Self {
            kernels: Kernels { features, binding_bytes, piece_bytes },
            is_unified: shares_memory(adapter) && allows("unified"),
            caches_pipelines: offered.contains(wgpu::Features::PIPELINE_CACHE),
            memory_bytes: bytes_in("KVERN_GPU_MEMORY")?,
        })
    }

    pub fn required(self) -> wgpu::Features {
        let mut required = wgpu::Features::empty();
        required.set(wgpu::Features::SUBGROUP, self.kernels.features.subgroups);
        required.set(MATRICES, self.kernels.features.matrices.is_some());
        required.set(wgpu::Features::MEMORY_DECORATION_COHERENT, self.kernels.features.needs_coherence);
        required.set(wgpu::Features::PIPELINE_CACHE, self.caches_pipelines);
        required
    }
}

const MATRICES: wgpu::Features =
    wgpu::Features::SHADER_F16.union(wgpu::Features::EXPERIMENTAL_COOPERATIVE_MATRIX);

fn check_limits(name: &str, limits: &wgpu::Limits) -> Result<(), String> {
    if limits.max_compute_workgroup_storage_size < WORKGROUP_BYTES {
        return Err(format!("{name} has less than {WORKGROUP_BYTES} bytes of workgroup memory"));
    }
    if (limits.max_storage_buffers_per_shader_stage as usize) < MOST_BINDINGS {
        return Err(format!("{name} binds fewer than {MOST_BINDINGS} buffers"));
    }
    if limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x)
        < WORKGROUP_THREADS
    {
        return Err(format!("{name} allows fewer than {WORKGROUP_THREADS} threads in a workgroup"));
    }
    Ok(())
}

/// Whether workgroups of one size may have subgroups of different sizes in different pipelines. The decoding kernels
/// for one token and for several would then sum in different orders. wgpu always leaves the size to a Vulkan driver:
/// Intel's choose by the registers that a shader needs, but AMD's by the workgroup's size.
fn subgroups_vary(info: &wgpu::AdapterInfo) -> bool {
    // On Metal, wgpu's range is a constant that says nothing of the GPU.
    info.backend == Backend::Vulkan && info.vendor != AMD && info.subgroup_min_size != info.subgroup_max_size
}

/// Whether its memory is the host's.
pub fn shares_memory(adapter: &wgpu::Adapter) -> bool {
    matches!(adapter.get_info().device_type, DeviceType::IntegratedGpu | DeviceType::Cpu)
}

#[test]
fn subgroups_vary_only_where_a_vulkan_driver_chooses_for_each_shader() {
    let vary = |backend, vendor, sizes: [u32; 2]| {
        let mut info = wgpu::AdapterInfo::new(DeviceType::DiscreteGpu, backend);
        info.vendor = vendor;
        [info.subgroup_min_size, info.subgroup_max_size] = sizes;
        subgroups_vary(&info)
    };
    let (intel, nvidia) = (0x8086, 0x10de);
    assert!(vary(Backend::Vulkan, intel, [8, 32]));
    assert!(!vary(Backend::Vulkan, nvidia, [32, 32]));
    assert!(!vary(Backend::Vulkan, AMD, [32, 64]));
    assert!(!vary(Backend::Metal, 0, [4, 64]));
}

#[test]
fn an_adapter_is_refused_by_the_limit_that_it_misses() {
    let enough = wgpu::Limits {
        max_compute_workgroup_storage_size: 32 << 10,
        max_storage_buffers_per_shader_stage: 16,
        ..Default::default()
    };
    assert_eq!(check_limits("it", &enough), Ok(()));
    let refusal = |lower: fn(&mut wgpu::Limits)| {
        let mut limits = enough.clone();
        lower(&mut limits);
        check_limits("it", &limits).unwrap_err()
    };
    assert!(refusal(|limits| limits.max_compute_workgroup_storage_size /= 2).contains("32768 bytes"));
    assert!(refusal(|limits| limits.max_storage_buffers_per_shader_stage /= 2).contains("16 buffers"));
    assert!(refusal(|limits| limits.max_compute_invocations_per_workgroup /= 2).contains("256 threads"));
    assert!(refusal(|limits| limits.max_compute_workgroup_size_x /= 2).contains("256 threads"));
}
