//! Which kernels this processor can run.

use std::env;

use kvern_files::TensorSource;
use kvern_graph::Graph;
use kvern_plan::{Error, Program};

use crate::pool::Pool;
use crate::{Ceilings, Cpu, ceilings, program, simd};

const OVERRIDE: &str = "KVERN_CPU_ISA";

/// A set of kernels that this processor can run.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSet(Proof);

/// The table of instruction sets, fastest first.
macro_rules! instruction_sets {
    ($($(#[$target:meta])? $variant:ident($isa:ty) = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        enum Proof {
            $($(#[$target])? $variant($isa),)*
        }

        impl InstructionSet {
            /// Every set that this processor can run, fastest first.
            pub fn supported() -> Vec<Self> {
                [$($(#[$target])? <$isa>::detect().map(Proof::$variant),)*].into_iter().flatten().map(Self).collect()
            }

            /// The word that chooses it.
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($(#[$target])? Proof::$variant(_) => $name,)*
                }
            }

            pub(crate) fn ceilings(self, pool: &mut Pool) -> Result<Ceilings, Error> {
                match self.0 {
                    $($(#[$target])? Proof::$variant(isa) => ceilings::measure(isa, pool),)*
                }
            }

            /// Loads a graph with this set's kernels.
            pub(crate) fn load(self, cpu: &Cpu, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
                match self.0 {
                    $($(#[$target])? Proof::$variant(isa) => program::load(isa, cpu, graph, weights),)*
                }
            }
        }
    };
}

instruction_sets! {
    #[cfg(all(target_arch = "x86_64", not(fewer_kernels)))]
    Avx512(simd::Avx512) = "avx512",
    #[cfg(all(target_arch = "x86_64", not(fewer_kernels)))]
    AvxVnni(simd::Avx2<true>) = "avx-vnni",
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::Avx2<false>) = "avx2",
    #[cfg(target_arch = "aarch64")]
    I8mm(simd::Neon<true>) = "i8mm",
    #[cfg(target_arch = "aarch64")]
    Dotprod(simd::Neon<false>) = "dotprod",
    Portable(simd::Portable) = "portable",
}

impl InstructionSet {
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
}
