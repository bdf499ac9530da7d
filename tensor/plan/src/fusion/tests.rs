//! What is fused, on a back end that wants every pattern.

use std::collections::{BTreeSet, HashMap};

use fastrand::Rng;
use kvern_files::StoredTensor;
use kvern_graph::{Activation, Builder, Graph, Node, Op, Tensor};
use kvern_quant::DType::F32;

use super::{Group, Pattern};
use crate::testing::shuffled;
use crate::{Input, Limits, Lowering, Plan, Reference, Session};

const WIDTH: usize = 4;

/// It takes up to three matmuls at once, and runs of elementwise nodes.
struct Eager;

impl Lowering for Eager {
    type Kernel = ();

    fn limits(&self) -> Limits {
        Limits { alignment: 4, buffer_bytes: 1 << 20, reuse: true, shared: true }
    }

    fn has_kernel(&self, _: Op) -> bool {
        true
    }

    fn fuses(&self, _: &Graph, pattern: Pattern, nodes: &[&Node]) -> bool {
        match pattern {
            Pattern::SharedInput => nodes.len() <= 3,
            Pattern::PerToken => nodes.iter().all(|node| node.op.is_elementwise()),
            _ => true,
        }
    }

    fn lower(&self, _: &Graph, _: &Group) -> ((), usize) {
        ((), 0)
    }
}

fn build(body: impl for<'g> FnOnce(&'g Builder, Tensor<'g>) -> Tensor<'g>) -> Graph {
    let g = Builder::new();
    g.output("y", body(&g, g.input("x", F32, [WIDTH; 2])));
    g.finish().unwrap().pruned()
}

fn linear<'g>(g: &'g Builder, name: &str, x: Tensor<'g>) -> Tensor<'g> {
    x.linear(g.weight(name, F32, [WIDTH; 2])).named(name)
}

/// Each step's results by name, or else by op. Both levels are sorted.
fn steps(graph: &Graph) -> Vec<String> {
    let plan = Plan::new(&Eager, graph).unwrap();
    let name = |node: &Node| {
        match plan.graph()[node.output()].name.as_str() {
            "" => node.op.name(),
            name => name,
        }
        .to_owned()
    };
    let mut steps = Vec::new();
    for step in plan.steps() {
        let mut names = Vec::from_iter(plan.graph().nodes()[step.nodes.clone()].iter().map(name));
        names.sort();
        steps.push(names.join(" "));
    }
    steps.sort();
    steps
}

#[test]
fn each_pattern_is_found_in_any_order() {
    let graph = build(|g, x| {
        let gains = g.constant(&[0.5; WIDTH]);
        let normed = x.rms_norm(gains, 1e-3);
        let q = linear(g, "q", normed).sin();
        let k = linear(g, "k", normed).cos();
        let x = x + linear(g, "o", q.matmul(k).matmul(linear(g, "v", normed).tanh()));
        let up = linear(g, "up", x);
        let halves = x.linear(g.weight("both", F32, [2 * WIDTH, WIDTH])).named("both");
        let gated = linear(g, "gate", x).glu(up, Activation::Silu);
        let terms = halves.slice(1, 0..WIDTH).glu(halves.slice(1, WIDTH..2 * WIDTH), Activation::Silu);
        (terms.unsqueeze(0) * gated.slice(0, 0..1).unsqueeze(2)).sum(1)
    });
    let expected =
        ["add o", "both glu", "cos sin tanh", "gate glu up", "k q rms_norm v", "matmul", "matmul", "mul y"];
    for seed in 0..50 {
        assert_eq!(steps(&shuffled(&graph, seed)), expected, "seed {seed}");
    }
}

#[test]
fn a_result_that_is_needed_elsewhere_is_not_fused_away() {
    let graph = build(|g, x| {
        let gate = linear(g, "gate", x);
        g.output("kept", gate);
        gate.glu(linear(g, "up", x), Activation::Silu)
    });
    assert_eq!(steps(&graph), ["gate up", "y"]);

    let graph = build(|g, x| {
        let normed = x.rms_norm(g.constant(&[0.5; WIDTH]), 1e-3);
        linear(g, "a", normed).matmul(normed)
    });
    assert_eq!(steps(&graph), ["a", "rms_norm", "y"]);
}

#[test]
fn matmuls_of_different_layers_stay_apart() {
    let graph = build(|g, x| {
        let [a, b, c] =
            [(0, "a"), (0, "b"), (1, "c")].map(|(layer, name)| g.in_layer(layer, || linear(g, name, x)));
        a.matmul(b).matmul(c)
    });
    assert_eq!(steps(&graph), ["a b", "c", "matmul", "y"]);
}

#[test]
fn a_matmul_of_state_does_not_wait_for_a_sum_that_follows_the_write() {
    let graph = build(|g, x| {
        let state = g.variable("state", [WIDTH; 2]);
        linear(g, "a", state) + state.assign(x)
    });
    assert_eq!(steps(&graph), ["a", "state", "y"]);
}

/// A random mix of the ops that patterns are made of, with state that is read and replaced on the way.
fn random_graph(seed: u64) -> Graph {
    let mut rng = Rng::with_seed(seed);
    build(|g, x| {
        let (mut made, mut state) = (vec![x], g.variable("state", [WIDTH; 2]));
        for index in 0..30 {
            let [a, b] = [(); 2].map(|()| made[rng.usize(made.len().saturating_sub(3)..made.len())]);
            let linear = |name: &str, x| linear(g, &format!("{name}{index}"), x);
            made.push(match rng.u8(0..8) {
                0 => linear("w", a),
                1 => linear("w", a) + linear("v", b),
                2 => linear("gate", a).glu(linear("up", a), Activation::Sigmoid),
                3 => a.rms_norm(g.constant(&[0.5; WIDTH]), 1e-3),
                4 => linear("w", state) + b,
                5 => {
                    state = state.assign(a);
                    (state + b).tanh()
                }
                6 => a.matmul(b).sin(),
                _ => a + b,
            });
        }
        made[30] + made[rng.usize(..30)]
    })
}

/// The output and the state after two runs.
fn bits(graph: &Graph) -> Vec<u32> {
    let noise =
        |seed: usize| Vec::from_iter((0..WIDTH * WIDTH).map(|at| ((7 * at + seed) as f32).sin() / 2.0));
    let stored = |seed| StoredTensor {
        dtype: F32,
        shape: vec![WIDTH; 2],
        data: F32.encode_to_vec(&noise(seed)).into(),
    };
    let weights: HashMap<_, _> =
        graph.weights().zip(1..).map(|(weight, seed)| (weight.name.clone(), stored(seed))).collect();
    let mut session = Session::new(&Reference, graph.clone(), &weights).unwrap();
    (0..2).for_each(|_| session.submit(&[], &[Input::F32(&noise(0))]).unwrap());
    let output = session.output("y").unwrap().to_vec();
    output.iter().chain(session.state("state").unwrap()).map(|number| number.to_bits()).collect()
}

#[test]
fn shuffled_graphs_get_the_same_steps_and_bits() {
    let mut orders = BTreeSet::new();
    for seed in 0..100 {
        let graph = random_graph(seed);
        let expected = (steps(&graph), bits(&graph));
        for shuffle in 0..4 {
            let other = shuffled(&graph, shuffle);
            orders.insert((seed, Vec::from_iter(other.nodes().iter().map(Node::output))));
            let plan = Plan::new(&Eager, &other).unwrap();
            assert_eq!((steps(&other), bits(plan.graph())), expected, "seed {seed}, shuffle {shuffle}");
        }
    }
    assert!(orders.len() > 300, "{} orders", orders.len());
}
