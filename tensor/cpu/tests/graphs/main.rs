//! Whole graphs on the CPU.

mod arbitrary;
mod batches;
mod gradients;
mod matmuls;
mod numbers;
mod reuse;
mod state;
#[cfg(unix)]
mod truncation;

use std::collections::HashMap;

use kvern_cpu::{Cpu, InstructionSet};
use kvern_files::StoredTensor;
use kvern_graph::{Graph, Origin, StateKind};
use kvern_plan::{Backend, Session};

fn cpu(threads: usize) -> Cpu {
    Cpu::new(threads, InstructionSet::chosen().unwrap()).unwrap()
}

/// Numbers from −0.5 to 0.5.
fn noise(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

/// Noise for each weight and parameter.
fn weights_for(graph: &Graph) -> HashMap<String, StoredTensor> {
    let loaded = graph.values().filter(|&(id, value)| {
        value.origin == Origin::Weight
            || value.origin == Origin::State { first: id, kind: StateKind::Parameter }
    });
    let stored = loaded.map(|(id, value)| {
        let data = value.dtype.encode_to_vec(&noise(id.0 as u64, value.shape.max_len())).into();
        let shape = value.shape.iter().map(|dim| dim.max()).collect();
        (value.name.clone(), StoredTensor { dtype: value.dtype, shape, data })
    });
    stored.collect()
}

/// A session on [`weights_for`] its graph, with the numeric checks on or off.
fn load(backend: &dyn Backend, graph: &Graph, checked: bool) -> Session {
    let mut session = Session::new(backend, graph.clone(), &weights_for(graph)).unwrap();
    session.diagnostics().check_numbers = checked;
    session
}

fn bits(numbers: &[f32]) -> Vec<u32> {
    numbers.iter().map(|number| number.to_bits()).collect()
}
