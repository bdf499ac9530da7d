//! Ops with arbitrary operands and arguments. Each is refused or runs as the reference does; none panics.

use fastrand::Rng;
use kvern_graph::{Binary, Builder, Count, Dim, Pairing, Reduce, Rotation, Sliding, Tensor, ValueId};
use kvern_plan::{Input, Reference};
use kvern_quant::DType;

use crate::{cpu, load};

/// A view that is valid for any tensor of constant shape.
pub fn random_view<'g>(x: Tensor<'g>, rng: &mut Rng) -> Tensor<'g> {
    let mut lens: Vec<usize> = x.shape().iter().map(|dim| dim.max()).collect();
    let (rank, axis) = (lens.len(), rng.usize(..lens.len()));
    match rng.u8(0..6) {
        0 | 1 => {
            let start = rng.usize(..lens[axis]);
            x.slice(axis, start..rng.usize(start + 1..=lens[axis]))
        }
        2 if rank < 6 => {
            lens.insert(axis, 2);
            x.unsqueeze(axis).broadcast(&lens[..])
        }
        3 => {
            rng.shuffle(&mut lens);
            x.reshape(&lens[..])
        }
        4 => x.reshape([x.shape().max_len()]),
        _ => {
            let mut axes: Vec<usize> = (0..rank).collect();
            rng.shuffle(&mut axes);
            x.permute(&axes)
        }
    }
}

/// Mostly small, so that shapes often fit.
fn size(rng: &mut Rng) -> usize {
    if rng.u8(..30) == 0 { rng.choice([0, 1 << 45, usize::MAX]).unwrap() } else { rng.usize(1..4) }
}

fn source<'g>(g: &'g Builder, rng: &mut Rng, count: Count, index: usize) -> Tensor<'g> {
    let (name, mut dims) = (index.to_string(), Vec::<Dim>::new());
    dims.resize_with(rng.usize(1..5), || rng.choice([1, 2, 2, 2, 3]).unwrap().into());
    match rng.u8(0..6) {
        0 => g.weight(&name, rng.choice([DType::F32, DType::F16, DType::I32]).unwrap(), &dims[..]),
        1 => g.parameter(&name, &dims[..]),
        kind => {
            if rng.bool() {
                dims[0] = count.into();
            }
            g.input(&name, if kind == 2 { DType::I32 } else { DType::F32 }, &dims[..])
        }
    }
}

fn op<'g>(rng: &mut Rng, [a, b, c]: [Tensor<'g>; 3]) -> Tensor<'g> {
    let (axis, pair) = (size(rng).wrapping_sub(1), [size(rng), size(rng)]);
    let sliding = Sliding::new().stride([size(rng), 1]).padding([axis, size(rng)]).dilation([1, size(rng)]);
    match rng.u8(0..32) {
        0..=4 => random_view(a, rng),
        5 => a.transpose(),
        6 => a.squeeze(axis),
        7 => a.cast(rng.choice([DType::BF16, DType::I32, DType::Q8_0]).unwrap()),
        8 => a.concat(b, axis),
        9 => a.pad(axis, pair, 0.5),
        10 => a.gather(b.argmax()),
        11 => a.scatter_add(b.argmax(), c),
        12 => a.take(b.top_k(size(rng)).1),
        13 => a.assign(b),
        14 => a.binary(rng.choice([Binary::Mul, Binary::Sub, Binary::Max]).unwrap(), b),
        15 => a.select(b, c),
        16 => a.reduce(rng.choice([Reduce::Sum, Reduce::Mean, Reduce::Max]).unwrap(), axis),
        17 => a.matmul(b),
        18 => a.linear(b),
        19 => a.expert_linear(b, c),
        20 => a.conv2d(b, sliding, size(rng)),
        21 => a.conv1d(b, Sliding::new().padding([axis]), 1),
        22 => a.im2col(pair, sliding).col2im([size(rng), 2], sliding),
        23 => a.average_pool(pair, sliding) + a.max_pool(pair, sliding),
        24 => a.layer_norm(b, c, 0.1),
        25 => a.softmax(),
        26 => a.rope(Rotation::new(b, c), Pairing::Adjacent),
        27 => a.attention(b, b, rng.bool().then_some(c), 0.5),
        28 => a.route(size(rng), rng.bool()).0,
        29 => a.cross_entropy(b),
        30 => a.causal_conv(b, c, a).0 + a.delta_rule(a, b, [b, c], c, a).0,
        _ => (a * a).sum_all().gradients(&[b])[0],
    }
}

#[test]
fn arbitrary_ops_are_refused_or_agree_with_the_reference() {
    let (cpu, mut ran) = (cpu(1), 0);
    for seed in 0..30_000 {
        let (g, rng) = (Builder::new(), &mut Rng::with_seed(seed));
        let count = g.count("count", 3);
        let mut made: Vec<Tensor> = (0..2).map(|index| source(&g, rng, count, index)).collect();
        for _ in 0..rng.usize(1..4) {
            let mut operands = [(); 3].map(|()| made[rng.usize(..made.len())]);
            operands[rng.usize(..2)] = made[made.len() - 1];
            made.push(op(rng, operands));
        }
        let last = made[made.len() - 1].float();
        // Only the first axis of an output may depend on a count, so the others that do are summed.
        let counted = (1..last.shape().len()).filter(|&axis| last.shape()[axis].constant().is_none());
        g.output("y", counted.fold(last, Tensor::sum));
        let Ok(graph) = g.finish() else { continue };

        let counts = [rng.usize(..4)];
        let lens = graph.inputs().map(|id| graph[id].shape.len_at(&counts));
        let indices: Vec<Vec<i32>> = lens.map(|len| (0..len).map(|_| rng.i32(0..2)).collect()).collect();
        let floats: Vec<Vec<f32>> = indices
            .iter()
            .map(|like| like.iter().map(|_| f32::from(rng.i8(-16..16)) / 8.0).collect())
            .collect();
        let input = |(at, id): (usize, ValueId)| match graph[id].dtype {
            DType::I32 => Input::I32(&indices[at]),
            _ => Input::F32(&floats[at]),
        };
        let inputs: Vec<Input> = graph.inputs().enumerate().map(input).collect();
        // Where the reference meets an infinity or a stray index, the CPU must merely survive.
        let [mut expected, mut found] = [load(&Reference, &graph, true), load(&cpu, &graph, false)];
        let outcome = found.submit(&counts, &inputs);
        if expected.submit(&counts, &inputs).is_ok() {
            outcome.unwrap();
            let (found, expected) = (found.output("y").unwrap(), expected.output("y").unwrap());
            let near = |(a, b): (&f32, &f32)| a == b || (a - b).abs() < 1e-4 * b.abs().max(1.0);
            assert!(found.iter().zip(expected).all(near), "seed {seed}: {found:?} is not {expected:?}");
            ran += 1;
        }
    }
    assert!(ran > 3000, "only {ran} graphs ran");
}
