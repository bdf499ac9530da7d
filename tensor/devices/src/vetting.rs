//! What a GPU must show before it is used unasked: the CPU's results for a graph's own ops and types, and more speed.
//! Verdicts are kept on disk, by the GPU, its driver and kvern's version.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use kvern_base::log;
use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Builder, Graph, Node, Op, Origin};
use kvern_plan::{Backend, Error, Input, Program, Reference, Session, Split, cache};
use kvern_quant::DType;

use crate::conformance::agrees;

const FOLDER: &str = "devices";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The cases that reach the kernels of nearly every model.
const BASIC: [&str; 3] = ["linear Q8_0, 1×1056×77", "rms_norm, in place", "glu, silu"];

/// The cases that reach each kernel on cooperative matrices, and both heights of a matmul's tile.
const MATRICES: [&str; 3] =
    ["linear Q4_K, 26 rows, gated", "linear Q4_K, 130 rows, normed", "paged_attention F16, a prompt"];

/// A GPU with the CPU beside it, which takes any graph that the GPU fails for.
pub struct Vetted {
    pub split: Split,
    /// Names the GPU and its driver.
    pub identity: String,
}

impl Backend for Vetted {
    fn name(&self) -> &str {
        self.split.name()
    }

    fn free_memory(&self) -> Option<u64> {
        self.split.free_memory()
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let Split { devices, host, .. } = &self.split;
        let cases: BTreeSet<_> = graph.nodes().iter().flat_map(|node| cases_for(graph, node)).collect();
        let checked = cases.iter().try_for_each(|case| check(&self.identity, case, &*devices[0], &**host));
        match checked.and_then(|()| self.split.load(graph, weights)) {
            Err(Error::Device(cause)) => {
                log::warn!("using the CPU, and not {}: {cause}", self.name());
                host.load(graph, weights)
            }
            outcome => outcome,
        }
    }
}

pub fn check_basics(identity: &str, gpu: &dyn Backend, cpu: &dyn Backend) -> Result<(), Error> {
    BASIC.iter().try_for_each(|case| check(identity, case, gpu, cpu))
}

pub fn check_matrices(identity: &str, gpu: &dyn Backend) -> Result<(), Error> {
    MATRICES.iter().try_for_each(|case| check(identity, case, gpu, &Reference))
}

fn check(identity: &str, case: &str, gpu: &dyn Backend, cpu: &dyn Backend) -> Result<(), Error> {
    remembered((identity, case), || {
        let outcome = agrees(case, gpu, cpu)?;
        Ok((!outcome.passed()).then(|| format!("its result for {case:?} is off by {:.1e}", outcome.error)))
    })
}

/// Fails unless the GPU would end a usual turn, of 512 tokens of prefill and 128 of decoding, sooner than the CPU.
pub fn check_speed(
    identity: &str,
    threads: usize,
    gpu: &dyn Backend,
    cpu: &dyn Backend,
) -> Result<(), Error> {
    remembered((identity, threads), || {
        let ratio = seconds_for_a_turn(gpu)? / seconds_for_a_turn(cpu)?;
        Ok((ratio > 1.0).then(|| format!("it takes {ratio:.1} times as long as the CPU")))
    })
}

/// Fails with the objection that `find` has now, or had before.
fn remembered(
    key: impl std::hash::Hash,
    find: impl FnOnce() -> Result<Option<String>, Error>,
) -> Result<(), Error> {
    cache::verdict(FOLDER, (VERSION, key), find)?.map_or(Ok(()), |objection| Err(Error::Device(objection)))
}

/// The names of the cases that try a node's kernels.
fn cases_for(graph: &Graph, node: &Node) -> Vec<String> {
    let dtype = |operand: usize| graph[node.inputs[operand].value].dtype;
    let each =
        |op: &str, dtype: DType, ends: [&str; 2]| ends.map(|end| format!("{op} {dtype}, {end}")).into();
    match node.op {
        Op::Linear => each("linear", dtype(1), ["2 rows, gated", "26 rows, gated"]),
        Op::ExpertLinear => each("expert_linear", dtype(1), ["1 rows", "29 rows"]),
        Op::PagedAttention { block_len: Some(_), .. } => vec!["sparse_attention F16".into()],
        Op::PagedAttention { .. } if node.inputs[1].value == node.inputs[2].value => {
            each("latent_attention", DType::F16, ["a prompt", "decoding"])
        }
        Op::PagedAttention { .. } => [1, 2]
            .into_iter()
            .flat_map(|operand| each("paged_attention", dtype(operand), ["a prompt", "decoding"]))
            .collect(),
        Op::Gather if graph[node.inputs[0].value].origin == Origin::Weight && dtype(0) != DType::I32 => {
            vec![format!("gather {}", dtype(0))]
        }
        Op::RmsNorm { .. } => each("linear", DType::Q8_0, ["1 rows, normed", "40 rows, normed"]),
        Op::LayerNorm { .. } => vec!["layer_norm, in place".into()],
        Op::Rope(_) => {
            vec!["rope, adjacent".into(), "rope, halves".into(), "rope, in a run of small ops".into()]
        }
        // Masks hold −∞, which a shader compiler may assume away.
        Op::Select | Op::Softmax | Op::Attention { .. } => vec!["attention, causal".into()],
        Op::Route { .. } => vec!["route".into()],
        Op::CausalConv => vec!["causal_conv".into()],
        Op::DeltaRule => vec!["delta_rule, whole keys".into()],
        Op::SelectiveScan => vec!["selective_scan, whole keys".into()],
        _ => Vec::new(),
    }
}

/// Times a few matmuls, with weights that are too large for most processors' caches.
fn seconds_for_a_turn(device: &dyn Backend) -> Result<f64, Error> {
    const WIDTH: usize = 4096;
    const BATCH: usize = 32;
    let blocks = DType::Q4_K.encode_to_vec(&Vec::from_iter((0..WIDTH).map(|at| (at as f32).sin() / 64.0)));
    let stored =
        StoredTensor { dtype: DType::Q4_K, shape: vec![WIDTH; 2], data: blocks.repeat(WIDTH).into() };
    let weights: HashMap<_, _> = (0..8).map(|layer| (layer.to_string(), stored.clone())).collect();
    let g = Builder::new();
    let x = g.input("x", DType::F32, (g.count("tokens", BATCH), WIDTH));
    g.output("y", weights.keys().fold(x, |x, name| x.linear(g.weight(name, DType::Q4_K, [WIDTH; 2])).tanh()));
    let mut session = Session::new(device, g.finish()?, &weights)?;
    session.diagnostics().check_numbers = false;
    let mut seconds = |tokens: usize| {
        let (x, mut best) = (vec![0.5; tokens * WIDTH], f64::INFINITY);
        for _ in 0..3 {
            let start = Instant::now();
            session.submit(&[tokens], &[Input::F32(&x)])?;
            session.output("y")?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        Ok::<_, Error>(best)
    };
    Ok((512 / BATCH) as f64 * seconds(BATCH)? + 128.0 * seconds(1)?)
}

#[cfg(test)]
mod tests;
