//! What matmuls promise beyond agreeing with the reference, on every instruction set.

use std::collections::HashMap;

use kvern_cpu::{Cpu, InstructionSet};
use kvern_files::StoredTensor;
use kvern_graph::{Activation, Builder};
use kvern_plan::{Input, Session};
use kvern_quant::DType;

use crate::noise;

const WIDTH: usize = 768;
const ROWS: usize = 40;
const TOKENS: usize = 271;

/// Calls `check` with a GLU of two matmuls for each type of weight. Exposing the gate stops the fusion.
fn for_each_kind(check: impl Fn(&str, &dyn Fn(bool) -> Session)) {
    for set in InstructionSet::supported() {
        let cpu = Cpu::new(2, set).unwrap();
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
            let weights = HashMap::from([(1, "gate"), (2, "up")].map(|(seed, name)| {
                let data = dtype.encode_to_vec(&noise(seed, ROWS * WIDTH)).into();
                (name.to_owned(), StoredTensor { dtype, shape: vec![ROWS, WIDTH], data })
            }));
            check(&format!("{} {dtype}", set.name()), &|exposed| {
                let g = Builder::new();
                let x = g.input("x", DType::F32, (g.count("tokens", TOKENS), WIDTH));
                let [gate, up] = ["gate", "up"].map(|name| x.linear(g.weight(name, dtype, [ROWS, WIDTH])));
                g.output("y", gate.glu(up, Activation::Silu));
                if exposed {
                    g.output("gate", gate);
                }
                let mut session = Session::new(&cpu, g.finish().unwrap(), &weights).unwrap();
                session.diagnostics().check_numbers = false;
                session
            });
        }
    }
}

fn run(session: &mut Session, x: &[f32]) -> Vec<f32> {
    session.submit(&[x.len() / WIDTH], &[Input::F32(x)]).unwrap();
    session.output("y").unwrap().to_vec()
}

#[test]
fn neither_the_batch_nor_fusion_changes_a_bit() {
    // Some rows have no outliers, most a few, and one more than a chunk can list.
    let mut x = noise(3, TOKENS * WIDTH);
    x.iter_mut().step_by(331).skip(9).for_each(|value| *value *= 200.0);
    x[WIDTH..][..18].iter_mut().zip(300..).for_each(|(value, large)| *value = large as f32);
    for_each_kind(|kind, load| {
        let mut session = load(false);
        let whole = run(&mut session, &x);
        for tokens in [1, 7, 14] {
            let pieces: Vec<f32> = x.chunks(tokens * WIDTH).flat_map(|x| run(&mut session, x)).collect();
            assert!(pieces == whole, "{kind}, {tokens} at a time");
        }
        assert!(run(&mut load(true), &x) == whole, "{kind}, not fused");
        assert!(run(&mut session, &[]).is_empty());
    });
}

#[test]
fn quantising_hides_no_nan_and_makes_none() {
    let mut x = noise(3, 4 * WIDTH);
    (x[300], x[WIDTH + 7]) = (f32::NAN, f32::INFINITY);
    x[2 * WIDTH..3 * WIDTH].fill(0.0);
    x[3 * WIDTH..].fill(1e-40);
    for_each_kind(|kind, load| {
        let y = run(&mut load(false), &x);
        assert!(y[..2 * ROWS].iter().all(|y| !y.is_finite()), "{kind}");
        assert!(y[2 * ROWS..].iter().all(|&y| y == 0.0), "{kind}");
    });
}

/// Where sums are narrow, only the choice of scale keeps them from overflowing.
#[test]
fn no_sum_overflows_when_all_its_terms_agree() {
    let mut rng = fastrand::Rng::with_seed(7);
    // Each row is mostly at one of two heights, in runs of one length.
    let heights = |row: usize| {
        let (run, low) = (1 << (row % 6), [0.2, 0.5, 0.9][row % 3] + 0.1 * rng.f32());
        let sign = if rng.bool() { 1.0 } else { -1.0 };
        Vec::from_iter((0..WIDTH).map(|column| sign * if column / run % 4 == 0 { 1.0 } else { low }))
    };
    let x = Vec::from_iter((0..48).flat_map(heights));
    for set in InstructionSet::supported() {
        let cpu = Cpu::new(1, set).unwrap();
        for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_quantised()) {
            // A leading value of the other sign sends the rest of a centred block to its opposite end.
            let value = |at: usize| {
                [[1.0, 1.0], [-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0]][at / WIDTH][(at % 32).min(1)]
            };
            let data = dtype.encode_to_vec(&Vec::from_iter((0..4 * WIDTH).map(value)));
            let weight = dtype.decode_to_vec(&data);
            let stored = StoredTensor { dtype, shape: vec![4, WIDTH], data: data.into() };
            let g = Builder::new();
            let input = g.input("x", DType::F32, (g.count("tokens", TOKENS), WIDTH));
            g.output("y", input.linear(g.weight("w", dtype, [4, WIDTH])));
            let mut session =
                Session::new(&cpu, g.finish().unwrap(), &HashMap::from([("w".into(), stored)])).unwrap();
            for (index, found) in run(&mut session, &x).into_iter().enumerate() {
                let terms = x[index / 4 * WIDTH..]
                    .iter()
                    .zip(&weight[index % 4 * WIDTH..][..WIDTH])
                    .map(|(x, w)| x * w);
                let (exact, size): (f32, f32) = (terms.clone().sum(), terms.map(f32::abs).sum());
                assert!(
                    (found - exact).abs() <= 0.03 * size,
                    "{} {dtype}, {index}: {found} for {exact}",
                    set.name()
                );
            }
        }
    }
}
