//! Gradients against differences of the function itself. `cargo xtask conformance` compares them with PyTorch's.

use fastrand::Rng;
use kvern_graph::{Activation, Binary, Builder, Pairing, Rotation, Sliding, Tensor, Unary};
use kvern_plan::Input::F32;
use kvern_quant::DType;

use crate::arbitrary::random_view;
use crate::{cpu, load, noise};

const SHAPE: [usize; 4] = [2, 4, 3, 6];

/// Compares the gradient of a weighted sum of `function` with central differences, away from any kink.
fn check(name: &str, function: impl for<'g> Fn(&'g Builder, Tensor<'g>) -> Tensor<'g>) {
    const STEP: f32 = 1.0 / 512.0;
    let g = Builder::new();
    let x = g.input("x", DType::F32, SHAPE);
    let y = function(&g, x);
    let weights = noise(1, y.shape().max_len());
    g.output("y", y);
    g.output("gradient", (y * g.constant(&weights).reshape(y.shape())).sum_all().gradients(&[x])[0]);
    let mut session = load(&cpu(1), &g.finish().unwrap(), true);

    let mut x: Vec<f32> = (0..144).map(|at| (at as f32 - 71.5) / 64.0).collect();
    Rng::with_seed(2).shuffle(&mut x);
    session.submit(&[], &[F32(&x)]).unwrap();
    for (at, found) in session.output("gradient").unwrap().to_vec().into_iter().enumerate() {
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut moved = x.clone();
            moved[at] += step;
            session.submit(&[], &[F32(&moved)]).unwrap();
            session
                .output("y")
                .unwrap()
                .iter()
                .zip(&weights)
                .map(|(&y, &w)| f64::from(y) * f64::from(w))
                .sum::<f64>()
        });
        let slope = (above - below) as f32 / (2.0 * STEP);
        assert!(
            (found - slope).abs() < 2e-3 * slope.abs().max(1.0),
            "{name}, element {at}: {found} is not {slope}"
        );
    }
}

#[test]
fn functions_of_elements() {
    for &function in Unary::ALL.iter().filter(|&&function| function != Unary::Detach) {
        let shift = if matches!(function, Unary::Sqrt | Unary::Rsqrt | Unary::Log) { 2.0 } else { 0.0 };
        check(function.name(), |_, x| (x + shift).unary(function));
    }
    use Binary::*;
    for function in [Add, Sub, Mul, Div, Pow, Max, Min, Less] {
        check(function.name(), |_, x| {
            (x.slice(0, 0..1) + 2.0).binary(function, x.slice(0, 1..2).slice(2, 1..2) + 2.0)
        });
    }
    check("clamp", |_, x| x.clamp(-0.5, 0.25));
}

#[test]
fn movement_reductions_and_matmuls() {
    check("concat", |_, x| x.concat(x.slice(1, 1..3).sin(), 1).pad(3, [1, 2], 1.0));
    check("reductions", |_, x| x.sum(0) * x.mean(1) + x.max(2) * x.min(3));
    check("top_k", |_, x| x.top_k(4).0);
    check("gather", |g, x| {
        let (table, picks) = (x.reshape([24, 6]), g.constant(&[3.0, 23.0, 3.0]).cast(DType::I32));
        table.scatter_add(picks, table.gather(picks).sin())
    });
    check("matmul", |_, x| x.matmul(x.slice(0, 0..1).transpose()).transpose().matmul(x));
    check("linear", |g, x| x.linear(g.weight("w", DType::F16, [5, 6])));
    let sliding = Sliding::new().stride([1, 2]).padding([1, 1]);
    check("conv2d", |_, x| x.conv2d(x.slice(1, 1..3).slice(3, 0..2), sliding, 2));
    check("pools", |_, x| x.max_pool([2, 3], sliding) + x.average_pool([2, 3], sliding));
}

#[test]
fn composite_ops_and_gradients_of_gradients() {
    check("norms", |_, x| {
        let [weight, bias] = [0, 50].map(|start| x.reshape([144]).slice(0, start..start + 6));
        x.rms_norm(weight, 0.1) + x.layer_norm(weight, bias, 0.1)
    });
    check("glu", |_, x| x.glu(x.softmax(), Activation::Gelu));
    check("rope", |g, x| {
        x.reshape([8, 3, 6]).rope(Rotation::new(g.iota(8), g.constant(&[1.0, 0.3])), Pairing::Adjacent)
    });
    check("attention", |g, x| x.attention(x.slice(1, 0..2), x.slice(1, 2..4), Some(g.causal_mask(3)), 0.7));
    check("route", |_, x| x.route(2, true).0 + x.route(2, false).0);
    check("cross_entropy", |_, x| x.cross_entropy((-x).argmax().squeeze(3)));
    check("second order", |_, x| x.matmul(x.transpose()).tanh().sum_all().gradients(&[x])[0]);
}

#[test]
fn the_gradient_of_any_view_is_its_transpose() {
    let (cpu, positions) = (cpu(1), Vec::from_iter((0..144).map(|at| at as f32)));
    for seed in 0..500 {
        let (g, mut rng) = (Builder::new(), Rng::with_seed(seed));
        let x = g.input("x", DType::F32, SHAPE);
        let view = (0..rng.usize(1..7)).fold(x, |view, _| random_view(view, &mut rng));
        let weights: Vec<f32> = (0..view.shape().max_len()).map(|_| rng.u8(1..).into()).collect();
        g.output("shown", view);
        g.output(
            "gradient",
            (view * g.constant(&weights).reshape(view.shape())).sum_all().gradients(&[x])[0],
        );
        let mut session = load(&cpu, &g.finish().unwrap(), true);
        session.submit(&[], &[F32(&positions)]).unwrap();
        let mut expected = [0.0; 144];
        session
            .output("shown")
            .unwrap()
            .iter()
            .zip(&weights)
            .for_each(|(&at, weight)| expected[at as usize] += weight);
        assert_eq!(session.output("gradient").unwrap(), expected, "seed {seed}");
    }
}
