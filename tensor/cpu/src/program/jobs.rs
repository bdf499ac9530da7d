//! Which steps share a job of the pool, and what the threads may fetch while they wait for it.

use kvern_plan::Plan;

use crate::kernels::linear::{self, Matmuls};
use crate::lowering::Kernel;
use crate::memory::{Area, Weights};
use crate::pool::Forecast;

/// What happens when a step's turn comes.
#[derive(Clone, Default)]
pub struct Turn {
    /// The first step of matmuls in a wave computes all of that wave's, and the others none.
    pub matmuls: Vec<usize>,
    /// What the next job of matmuls reads.
    pub next_weights: Forecast,
}

pub fn turns(plan: &Plan<Kernel>, weights: &Weights) -> Vec<Turn> {
    let mut turns = vec![Turn::default(); plan.steps().len()];
    for steps in shared_jobs(plan) {
        turns[steps[0]].matmuls.clone_from(&steps);
    }
    let mut next = Forecast::default();
    for (turn, step) in turns.iter_mut().zip(plan.steps()).rev() {
        turn.next_weights = next.clone();
        if !turn.matmuls.is_empty() {
            next = linear::forecast(plan.graph(), weights, matmuls(plan, &turn.matmuls));
        } else if step.kernel == Kernel::Experts {
            // Which experts will be read is not known yet.
            next = Forecast::default();
        }
    }
    turns
}

/// The steps of matmuls in each wave that has any. A decoding step's other work is mostly too light to take a job.
fn shared_jobs(plan: &Plan<Kernel>) -> impl Iterator<Item = Vec<usize>> {
    let is_matmuls = |&index: &usize| plan.steps()[index].kernel == Kernel::Matmuls;
    let waves = plan.waves().iter().map(move |wave| Vec::from_iter(wave.clone().filter(is_matmuls)));
    waves.filter(|steps| !steps.is_empty())
}

pub fn matmuls<'a>(plan: &'a Plan<Kernel>, steps: &'a [usize]) -> impl Iterator<Item = Matmuls<'a>> + Clone {
    steps.iter().map(|&index| Matmuls {
        nodes: &plan.graph().nodes()[plan.steps()[index].nodes.clone()],
        scratch: Area::Scratch(index),
    })
}

#[cfg(test)]
mod tests {
    use std::marker::PhantomData;

    use kvern_graph::Builder;
    use kvern_quant::DType::{F32, Q4_K, Q6_K};

    use super::*;
    use crate::lowering::Patterns;
    use crate::simd::Portable;

    #[test]
    fn independent_matmuls_share_a_job_whatever_their_types_and_inputs() {
        let g = Builder::new();
        let [x, y] = ["x", "y"].map(|name| g.input(name, F32, [1, 256]));
        let [q, v, other] = [(x, "q", Q4_K), (x, "v", Q6_K), (y, "other", F32)]
            .map(|(input, name, dtype)| input.linear(g.weight(name, dtype, [256, 256])));
        g.output("result", (q + v + other).linear(g.weight("last", Q4_K, [8, 256])));

        let patterns = Patterns::<Portable> { isa: PhantomData, thrifty: true };
        let plan = Plan::new(&patterns, &g.finish().unwrap()).unwrap();
        assert_eq!(Vec::from_iter(shared_jobs(&plan).map(|steps| steps.len())), [3, 1]);
    }
}
