//! Compares a tuned kernel with the plain ones before its first use on a card, on a step's real weights and made-up
//! inputs.

use std::collections::HashSet;
use std::sync::Arc;

use bytemuck::cast_slice;
use fastrand::Rng;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Op, Slot, ValueId};
use kvern_plan::{Error, Input, cache};
use kvern_quant::DType;

use crate::CACHE;
use crate::arrangement::Arrangement;
use crate::driver::Context;
use crate::program::Loaded;
use crate::source::Module;
use crate::steps::{Family, Lowerer, Variant};

/// The largest difference that rounding can explain, as a share of the largest result.
const TOLERANCE: f32 = 0.02;
/// A quantised cache may round a value to the next level.
const LEVEL: f32 = 0.2;
/// The positions before the first token: enough for several blocks to share a span.
const CONTEXT: usize = 600;

/// The kernels of the first step that fails its trial, now or when it first had one, and what is wrong with them.
pub fn first_failure(
    context: &Arc<Context>,
    arrangements: &[Arrangement],
    weights: &dyn TensorSource,
) -> Result<Option<(HashSet<Family>, String)>, Error> {
    // This only compiles them side by side. The trials find out which ones fail.
    _ = context.load(&Vec::from_iter(arrangements.iter().flat_map(Arrangement::modules)));
    let mut seen = HashSet::new();
    for arrangement in arrangements {
        let (graph, lowerer) = (arrangement.plan.graph(), &arrangement.lowerer);
        for (step, variants) in arrangement.plan.steps().iter().zip(arrangement.variants()) {
            let families = step.kernel.families();
            // A verdict rests on the kernels that pack the step's weights too.
            let operands = graph.nodes()[step.nodes.clone()].iter().flat_map(|node| &node.inputs);
            let packers = operands.filter_map(|view| Some(lowerer.packed.get(&view.value)?.module()));
            let modules =
                Vec::from_iter(variants.iter().flat_map(|variant| variant.modules.clone()).chain(packers));
            if families.is_empty() || !seen.insert(modules.clone()) {
                continue;
            }
            let key = (Vec::from_iter(modules.iter().map(Module::text)), &context.card, context.tuning);
            let find = || objection(lowerer, &graph.part(step.nodes.clone()), variants, weights);
            if let Some(objection) = cache::verdict(CACHE, key, find)? {
                return Ok(Some((families.into_iter().collect(), objection)));
            }
        }
    }
    Ok(None)
}

/// Runs one step's graph both ways in each variant, and says what is wrong with the tuned kernels, if anything.
fn objection(
    tuned: &Lowerer,
    graph: &Graph,
    variants: &[Variant],
    weights: &dyn TensorSource,
) -> Result<Option<String>, Error> {
    let results = |lowerer: Lowerer| {
        let arrangement = Arrangement::new(lowerer, graph, false, weights)?;
        let mut loaded = Loaded::all(&tuned.context, vec![arrangement], weights)?.remove(0);
        variants.iter().map(|variant| results(&mut loaded, &variant.counts)).collect::<Result<Vec<_>, _>>()
    };
    let wrong = |cause: String| format!("are wrong on this card: {cause}");
    let expected = match results(Lowerer::plain(&tuned.context)) {
        // Indices that the step computes from made-up inputs may be out of range.
        Err(error @ Error::Call(_)) => {
            return Ok(Some(format!("cannot be checked on made-up inputs: {error}")));
        }
        expected => expected?,
    };
    let found = match results(tuned.clone()) {
        Err(error @ (Error::Device(_) | Error::Call(_))) => return Ok(Some(wrong(error.to_string()))),
        found => found?,
    };
    let mut pairs = found.iter().flatten().zip(expected.iter().flatten());
    Ok(pairs.find_map(|((dtype, found), (_, expected))| {
        let (error, limit) =
            (difference(found, expected), if dtype.is_quantised() { LEVEL } else { TOLERANCE });
        (error > limit).then(|| wrong(format!("a result is off by {error:.1e} of the largest")))
    }))
}

/// Each output and each state after a run, with its type.
fn results(loaded: &mut Loaded, counts: &[usize]) -> Result<Vec<(DType, Vec<f32>)>, Error> {
    let (graph, rng) = (&loaded.memory.graph().clone(), &mut Rng::with_seed(1));
    let words: Vec<_> = graph.inputs().map(|id| (graph[id].dtype, made_up(graph, id, counts, rng))).collect();
    let inputs: Vec<_> = words
        .iter()
        .map(
            |(dtype, words)| {
                if *dtype == DType::I32 { Input::I32(cast_slice(words)) } else { Input::F32(words) }
            },
        )
        .collect();
    loaded.grow(&inputs)?;
    let states: Vec<_> =
        graph.states().map(|(id, _)| (id, loaded.memory.arrangement.growth.bytes(graph, id))).collect();
    for &(id, bytes) in &states {
        let dtype = graph[id].dtype;
        let values = noise(bytes / dtype.block_bytes() * dtype.block_len(), rng);
        loaded.memory.states[&id].buffer().write(0, &dtype.encode_to_vec(&values))?;
    }
    loaded.run(counts, &inputs, None)?;

    let outputs =
        graph.outputs().iter().map(|&(_, id)| (id, graph[id].shape.len_at(counts) * size_of::<f32>()));
    let read = |(id, len): (ValueId, usize)| {
        let (dtype, mut bytes) = (graph[id].dtype, vec![0; len]);
        loaded.memory.with_buffer(id, |buffer, offset| buffer.read(offset, &mut bytes))?;
        Ok((dtype, dtype.decode_to_vec(&bytes)))
    };
    outputs.chain(states).map(read).collect()
}

fn noise(len: usize, rng: &mut Rng) -> Vec<f32> {
    (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// The words of an input that a session would accept.
fn made_up(graph: &Graph, input: ValueId, counts: &[usize], rng: &mut Rng) -> Vec<f32> {
    let len = graph[input].shape.len_at(counts);
    if graph[input].dtype != DType::I32 {
        return noise(len, rng);
    }
    let uses = graph
        .nodes()
        .iter()
        .flat_map(|node| node.inputs.iter().enumerate().map(move |(operand, view)| (node, operand, view)));
    let uses: Vec<_> = uses.filter(|(.., view)| view.value == input).collect();
    // The least that any use asks for suits them all.
    let index = |at: usize| {
        let each = uses.iter().map(|&(node, operand, view)| {
            let dim = |operand: usize, axis: usize| node.inputs[operand].shape[axis].at(counts);
            let index = match (node.op, operand) {
                (Op::WriteRows, 2) => at % (dim(0, 0) * dim(0, 2)),
                (Op::PagedAttention { .. }, 3) => {
                    [0, 0, (CONTEXT + at / 3).min(dim(4, 1) * dim(1, 2))][at % 3]
                }
                (Op::PagedAttention { .. }, 4) => at % dim(1, 0).min(CONTEXT.div_ceil(dim(1, 2))),
                (op, 1) if op.is_recurrent() && at > 0 && at + 1 < len => return Slot::NONE,
                (op, 1) if op.is_recurrent() => 0,
                _ => node
                    .picks()
                    .filter(|picks| picks.0 == view)
                    .map_or(at, |(_, limit)| 37 * at % limit.at(counts)),
            };
            index as i32
        });
        f32::from_bits(each.min().unwrap_or(0) as u32)
    };
    (0..len).map(index).collect()
}

/// Numbers that are not finite must be so on both sides.
fn difference(found: &[f32], expected: &[f32]) -> f32 {
    let finite = expected.iter().filter(|value| value.is_finite());
    let largest = finite.fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    let apart = |(found, expected): (&f32, &f32)| match (found.is_finite(), expected.is_finite()) {
        (true, true) => (found - expected).abs() / largest,
        (false, false) => 0.0,
        _ => f32::INFINITY,
    };
    found.iter().zip(expected).map(apart).fold(0.0, f32::max)
}
