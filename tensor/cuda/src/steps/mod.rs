//! The kinds of step in a plan, and the launches that each makes in a run.

mod attention;
mod floats;
mod fused;
mod lowering;
mod matmul;
mod matmul_group;
mod plain;
mod recurrent;

use std::fmt;

use kvern_graph::{Graph, ValueId, View};
use kvern_plan::Step;
use kvern_quant::DType;
pub use lowering::Lowerer;

use crate::arguments::{Guard, Strided};
use crate::driver::Context;
use crate::launch::Launch;
use crate::packing::Layout;
use crate::source::Module;

/// Every value, weight and part of working memory starts at a multiple of this.
pub const ALIGNMENT: usize = 256;
/// The most tokens in a step for which each gets the same bits as alone.
const FEW_TOKENS: usize = 8;

pub enum Kernel {
    Plain,
    /// Plain kernels for one token after another, in one launch.
    Fused(fused::Fused),
    Matmul(matmul_group::MatmulGroup),
    /// A matmul by an `F32` weight.
    Floats,
    /// Rows of a packed weight.
    Gather(Layout),
    Attention,
    Recurrent,
}

/// Tuned kernels that are switched off together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    Fused,
    Matmul(DType),
    Attention,
    Recurrent,
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fused => f.write_str("fused ops"),
            Self::Matmul(dtype) => write!(f, "{dtype} weights"),
            Self::Attention => f.write_str("attention"),
            Self::Recurrent => f.write_str("recurrent layers"),
        }
    }
}

impl Kernel {
    /// None for a plain one.
    pub fn families(&self) -> Vec<Family> {
        match self {
            Self::Plain => Vec::new(),
            Self::Fused(_) => vec![Family::Fused],
            Self::Matmul(matmuls) => matmuls.layouts().map(|layout| Family::Matmul(layout.dtype)).collect(),
            Self::Gather(layout) => vec![Family::Matmul(layout.dtype)],
            Self::Floats => vec![Family::Matmul(DType::F32)],
            Self::Attention => vec![Family::Attention],
            Self::Recurrent => vec![Family::Recurrent],
        }
    }

    /// What rounding its operands to half precision may cost a result, as a share of the largest.
    pub fn rounding(&self) -> f32 {
        match self {
            // A gate that nearly cancels out has its error multiplied by the other matmul.
            Self::Matmul(matmuls) if matmuls.gate.is_some() => 1e-2,
            Self::Attention => 5e-3,
            Self::Matmul(_) | Self::Gather(_) => 2e-3,
            Self::Plain | Self::Fused(_) | Self::Floats | Self::Recurrent => 0.0,
        }
    }
}

/// What a step's launches depend on.
pub struct Run<'a> {
    pub context: &'a Context,
    pub graph: &'a Graph,
    pub counts: &'a [usize],
    pub address: &'a dyn Fn(ValueId) -> u64,
    pub scratch: u64,
    pub fault: u64,
    /// Zeros, which each kernel leaves as it found them.
    pub counters: u64,
}

impl Run<'_> {
    pub fn launches(&self, step: &Step<Kernel>) -> Vec<Launch> {
        let first = step.nodes.start;
        let node = &self.graph.nodes()[first];
        match &step.kernel {
            Kernel::Plain => plain::launches(self, first),
            Kernel::Fused(fused) => vec![fused.launch(self, first)],
            Kernel::Matmul(matmuls) => matmul::launches(self, matmuls),
            Kernel::Gather(layout) => {
                let (result, indices) = (self.strided(&plain::result_of(self.graph, node)), &node.inputs[1]);
                let launch = layout.gather(result.rows()).with(result).with(self.start(&node.inputs[0]));
                vec![launch.with(self.strided(indices)).with(self.guard(first))]
            }
            Kernel::Floats => vec![floats::launch(self, first)],
            Kernel::Attention => vec![attention::launch(self, node)],
            Kernel::Recurrent => vec![recurrent::launch(self, node)],
        }
    }

    fn strided(&self, view: &View) -> Strided {
        Strided::new((self.address)(view.value), self.graph[view.value].dtype, view, self.counts)
    }

    /// The address of a view's first element, which is a word unless it starts its value.
    fn start(&self, view: &View) -> u64 {
        (self.address)(view.value) + (view.offset * size_of::<f32>()) as u64
    }

    fn guard(&self, node: usize) -> Guard {
        let limit = self.graph.nodes()[node].picks().map_or(0, |(_, limit)| limit.at(self.counts));
        Guard { fault: self.fault, node: node as i32, limit: limit as i32 }
    }
}

/// One set of modules that a step can launch, with some counts for which it does.
pub struct Variant {
    pub counts: Vec<usize>,
    pub modules: Vec<Module>,
}

/// All of a step's. The choice of a kernel depends only on the next power of two of the step's tokens, and on whether
/// they are of many sequences.
pub fn variants(context: &Context, graph: &Graph, step: &Step<Kernel>) -> Vec<Variant> {
    let tokens = graph[graph.nodes()[step.nodes.start].output()].shape.first().and_then(|dim| dim.parts().1);
    let mut variants: Vec<Variant> = Vec::new();
    let varies = matches!(step.kernel, Kernel::Matmul(_) | Kernel::Attention);
    for power in if varies { 0..=10 } else { 4..=4 } {
        let wanted = |index: usize| if Some(index) == tokens { 1 << power } else { 1 };
        let counts: Vec<_> =
            graph.counts().iter().enumerate().map(|(index, count)| count.max.min(wanted(index))).collect();
        let run = Run { context, graph, counts: &counts, address: &|_| 0, scratch: 0, fault: 0, counters: 0 };
        let modules = run.launches(step).into_iter().map(|launch| launch.module).collect();
        if variants.iter().all(|variant| variant.modules != modules) {
            variants.push(Variant { counts, modules });
        }
    }
    variants
}

/// Whether a view's rows are whole, aligned groups of four elements.
fn is_in_fours(view: &View) -> bool {
    let [rows @ .., 1] = &view.strides[..] else { return false };
    rows.iter().chain([&view.offset, &view.shape.columns().max()]).all(|size| size.is_multiple_of(4))
}

/// Lays working memory out in aligned parts.
#[derive(Default)]
struct Parts {
    bytes: usize,
}

impl Parts {
    fn take(&mut self, bytes: usize) -> u64 {
        let offset = self.bytes;
        self.bytes += bytes.next_multiple_of(ALIGNMENT);
        offset as u64
    }
}
