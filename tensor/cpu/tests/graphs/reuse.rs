//! Reused memory, in-place steps, fusion and threads change no bit.

use fastrand::Rng;
use kvern_graph::{
    Activation, AdamW, Builder, Dim, Graph, Optimizer, Pairing, Rotation, Sgd, Sliding, Tensor, Unary,
};
use kvern_plan::Input;
use kvern_quant::DType;

use crate::{bits, cpu, load, noise};

const BATCH: usize = 3;
const SIDE: usize = 64;
/// Large enough that every step is shared among threads.
const LEN: usize = BATCH * 3 * SIDE * SIDE;

/// An op on earlier tensors that keeps their shape, and keeps numbers in range.
fn step<'g>(g: &'g Builder, rng: &mut Rng, [a, b, c]: [Tensor<'g>; 3], index: usize) -> Tensor<'g> {
    let (shape, axis) = (a.shape(), rng.usize(1..4));
    let vector = |name: &str| g.parameter(&format!("{name} {index}"), [SIDE]);
    let weight = |name: &str| g.weight(&format!("{name} {index}"), DType::Q8_0, [SIDE, SIDE]);
    let same = Sliding::new().padding([1, 1]);
    match rng.u8(0..22) {
        0 => a.transpose(),
        1 => a.slice(axis, 1..2).broadcast(shape),
        2 => a.unary(rng.choice([Unary::Tanh, Unary::Relu, Unary::Gelu, Unary::Sin, Unary::Abs]).unwrap()),
        3 => a * 0.7,
        4 => a.fill(0.25) - b,
        5 => a + b,
        6 => (a * a).sin(),
        7 => a.maximum(b),
        8 => a.less(b).select(c, a),
        9 => a - b.mean(axis),
        10 => a.concat(b, axis).slice(axis, 1..shape[axis].max() + 1),
        11 => a.pad(3, [5, 0], 0.5).slice(3, 0..SIDE),
        12 => a.rms_norm(vector("weight"), 1e-3),
        13 => a.layer_norm(vector("weight"), vector("bias"), 1e-3),
        14 => a.softmax(),
        15 => {
            let rows = shape[0] * 3;
            let rotation = Rotation::new(g.iota(rows), g.constant(&[0.1; SIDE / 2]));
            a.reshape((rows, SIDE, SIDE)).rope(rotation, Pairing::Halves).reshape(shape)
        }
        16 => a.matmul(b).tanh(),
        17 => {
            let rows = a.reshape((shape[0] * (3 * SIDE), SIDE));
            let [gate, up] = ["gate", "up"].map(|name| rows.linear(weight(name)));
            gate.glu(up, Activation::Sigmoid).reshape(shape).tanh()
        }
        18 => a.attention(b, c, Some(g.causal_mask(SIDE)), 0.1),
        19 => a.conv2d(g.parameter(&format!("filter {index}"), [3, 3, 3, 3]), same, 1).tanh(),
        20 => a.max_pool([3, 3], same).cast(DType::F16).float(),
        _ => a.take(b.top_k(SIDE).1),
    }
}

/// Odd seeds train, and even ones have a count.
fn random_graph(seed: u64) -> Graph {
    let (g, mut rng, trains) = (Builder::new(), Rng::with_seed(seed), seed % 2 == 1);
    let batch: Dim = if trains { BATCH.into() } else { g.count("batch", BATCH + 1).into() };
    let mut made = vec![g.input("x", DType::F32, (batch, 3, SIDE, SIDE)) + g.parameter("shift", [SIDE])];
    for index in 0..16 {
        let [b, c] = [(); 2].map(|()| made[rng.usize(..made.len())]);
        let mut operands = [made[index], b, c];
        operands.swap(0, rng.usize(..4) / 3);
        made.push(step(&g, &mut rng, operands, index));
    }
    let result = made[16] + made[rng.usize(..16)] + made[0];
    g.output("early", made[rng.usize(..16)]);
    g.output("result", result);
    match seed % 4 {
        1 => Sgd::new().momentum(0.5).minimize((result * result).mean_all(), 0.1),
        3 => AdamW::new().minimize((result * result).mean_all(), 0.1),
        _ => {}
    }
    g.finish().unwrap()
}

#[test]
fn random_graphs_give_the_bits_of_a_plan_with_no_reuse_on_one_thread() {
    let (plain, thrifty) = (cpu(1).without_reuse(), [cpu(2), cpu(3)]);
    for seed in 0..40 {
        let graph = random_graph(seed);
        let counts = vec![BATCH; graph.counts().len()];
        // The checks show that the bits are not merely those of NaN, and that they raise no false alarm.
        let mut sessions = [load(&plain, &graph, true), load(&thrifty[seed as usize / 4 % 2], &graph, false)];
        for run in 0..2 {
            let [expected, found] = sessions.each_mut().map(|session| {
                session.submit(&counts, &[Input::F32(&noise(run, LEN))]).unwrap();
                let outputs = ["early", "result"].map(|name| bits(session.output(name).unwrap()));
                (outputs, bits(session.state("shift").unwrap()))
            });
            assert!(found == expected, "seed {seed}, run {run}");
        }
    }
}
