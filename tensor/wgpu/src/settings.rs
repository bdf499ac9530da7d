//! What an adapter offers, less what the environment takes away.

use std::{env, fmt};

use kvern_base::bytes_in;

const WITHOUT: &str = "KVERN_GPU_WITHOUT";
/// Shaders count bytes in 32 bits.
const MAX_BINDING: u64 = 1 << 31;
/// No kernel uses more. It is what Apple's GPUs have.
const WORKGROUP_BYTES: u32 = 32 << 10;

/// What kernels use where there is any, and otherwise do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features {
    /// Numbers of half precision in workgroup memory.
    pub f16: bool,
    /// Sums across a subgroup.
    pub subgroups: bool,
    /// Dot products of four bytes.
    pub int8: bool,
}

impl Features {
    fn switches(&mut self) -> [(&'static str, &mut bool); 3] {
        [("f16", &mut self.f16), ("subgroups", &mut self.subgroups), ("int8", &mut self.int8)]
    }

    pub(crate) fn required(self) -> wgpu::Features {
        let mut required = wgpu::Features::empty();
        required.set(wgpu::Features::SHADER_F16, self.f16);
        required.set(wgpu::Features::SUBGROUP, self.subgroups);
        required
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used: Vec<_> =
            { *self }.switches().into_iter().filter_map(|(name, on)| on.then_some(name)).collect();
        f.write_str(&if used.is_empty() { "no optional features".into() } else { used.join(", ") })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub features: Features,
    /// The most bytes in a binding.
    pub binding_bytes: usize,
    /// The most bytes in one piece of a weight.
    pub piece_bytes: usize,
    /// The most bytes that kvern may take, though the adapter may refuse sooner.
    pub memory_bytes: usize,
}

impl Settings {
    pub fn of(adapter: &wgpu::Adapter) -> Result<Self, String> {
        let (offered, limits, info) = (adapter.features(), adapter.limits(), adapter.get_info());
        if limits.max_compute_workgroup_storage_size < WORKGROUP_BYTES {
            return Err(format!("{} has less than {WORKGROUP_BYTES} bytes of workgroup memory", info.name));
        }
        let mut features = Features {
            f16: offered.contains(wgpu::Features::SHADER_F16),
            subgroups: offered.contains(wgpu::Features::SUBGROUP),
            // Metal has no such instruction. wgpu uses Vulkan's where there is one, but does not tell.
            int8: info.backend == wgpu::Backend::Vulkan,
        };
        for word in env::var(WITHOUT).unwrap_or_default().split(',').filter(|word| !word.is_empty()) {
            let found = features.switches().into_iter().find(|(name, _)| *name == word.trim());
            *found
                .ok_or_else(|| format!("{WITHOUT} holds {word:?}, which is not f16, subgroups or int8"))?
                .1 = false;
        }
        let binding_bytes =
            limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MAX_BINDING) as usize;
        let piece_bytes = bytes_in("KVERN_GPU_BINDING")?.min(binding_bytes);
        Ok(Self { features, binding_bytes, piece_bytes, memory_bytes: bytes_in("KVERN_GPU_MEMORY")? })
    }
}
