//! Which kernels this processor can run.

use std::env;

use kvern_plan::Error;

use crate::simd;

const OVERRIDE: &str = "KVERN_CPU_ISA";

/// A set of kernels that this processor can run.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(pub(crate) Proof);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Proof {
    Portable(simd::Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::Avx512),
}

impl InstructionSet {
    /// Every set that this processor can run, fastest first.
    pub fn supported() -> Vec<Self> {
        let detected = [
            #[cfg(target_arch = "x86_64")]
            simd::Avx512::detect().map(Proof::Avx512),
            #[cfg(target_arch = "x86_64")]
            simd::Avx2::detect().map(Proof::Avx2),
            Some(Proof::Portable(simd::Portable)),
        ];
        detected.into_iter().flatten().map(Self).collect()
    }

    /// The set that `KVERN_CPU_ISA` names, or else the fastest.
    pub fn chosen() -> Result<Self, Error> {
        let supported = Self::supported();
        let Some(wanted) = env::var_os(OVERRIDE).filter(|name| !name.is_empty()) else {
            return Ok(supported[0]);
        };
        supported.iter().copied().find(|set| wanted.eq_ignore_ascii_case(set.name())).ok_or_else(|| {
            let names: Vec<_> = supported.iter().map(|set| set.name()).collect();
            Error::Device(format!("{OVERRIDE} is {wanted:?}, but this processor runs {}", names.join(", ")))
        })
    }

    /// The word that chooses it.
    pub fn name(self) -> &'static str {
        match self.0 {
            Proof::Portable(_) => "portable",
            #[cfg(target_arch = "x86_64")]
            Proof::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Proof::Avx512(_) => "avx512",
        }
    }
}
