//! The numeric checks.

use std::collections::HashMap;

use kvern_files::StoredTensor;
use kvern_graph::{Activation, AdamW, Builder, Optimizer, PageMap, Sliding, Slot, Tensor};
use kvern_plan::Input::{F32, I32};
use kvern_plan::{Backend, BadNumber, Error, Input, Reference, Session};
use kvern_quant::DType;

use crate::{cpu, load, weights_for};

fn report(session: &mut Session, counts: &[usize], inputs: &[Input]) -> BadNumber {
    match session.submit(counts, inputs) {
        Err(Error::BadNumber(found)) => *found,
        other => panic!("the run gave {other:?}"),
    }
}

fn index_of(position: usize, shape: [usize; 4]) -> Vec<usize> {
    (0..4).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

/// Plants a NaN at each of these positions in turn, by the root of a negative number.
fn plant(backend: &dyn Backend, shape: [usize; 4], positions: impl Iterator<Item = usize>) {
    let g = Builder::new();
    let x = g.input("x", DType::F32, (g.count("batch", shape[0] + 1), shape[1], shape[2], shape[3]));
    g.output("y", ((x + 1.0).sqrt().named("blk.7.root") * 2.0).sum(3));
    let (mut session, mut x) = (load(backend, &g.finish().unwrap(), true), vec![0.0; shape.iter().product()]);
    for position in positions {
        x[position] = -2.0;
        let found = report(&mut session, &shape[..1], &[F32(&x)]);
        assert_eq!((found.node, found.op, &*found.tensor), (1, "sqrt", "blk.7.root"));
        assert_eq!(found.index, index_of(position, shape));
        x[position] = 0.0;
    }
    session.submit(&shape[..1], &[F32(&x)]).unwrap();
}

#[test]
fn a_nan_in_any_position_of_four_axes_is_reported_there() {
    plant(&Reference, [2, 3, 4, 5], 0..120);
    for threads in 1..=4 {
        plant(&cpu(threads), [3, 4, 5, 7], 0..420);
        // This spans five tiles. The stride meets every index of every axis, and tiles end at powers of two.
        let (shape, len) = ([3, 5, 67, 71], 3 * 5 * 67 * 71);
        let edges = (1..=len / 2048).flat_map(|piece| [piece * 2048 - 1, piece * 2048]);
        plant(&cpu(threads), shape, (0..len).step_by(211).chain(edges).chain([len - 1]));
    }
}

#[test]
fn every_kernel_reports_the_first_bad_number_as_the_reference_does() {
    const SHAPE: [usize; 4] = [3, 4, 65, 64];
    type Op = for<'g> fn(&'g Builder, Tensor<'g>) -> Tensor<'g>;
    fn moves(g: &Builder) -> Tensor<'_> {
        g.input("moves", DType::I32, [195, 2])
    }
    let ops: [(&str, Op); 13] = [
        ("mul", |_, x| x.permute(&[1, 0, 3, 2]) * x.slice(3, 0..1).permute(&[1, 0, 3, 2])),
        ("concat", |_, x| x.pad(1, [2, 1], 0.0)),
        ("copy", |_, x| x.cast(DType::BF16)),
        ("sum", |_, x| x.sum(1)),
        ("softmax", |_, x| x.softmax()),
        ("matmul", |g, x| g.parameter("left", [70, 65]).matmul(x)),
        ("linear", |g, x| x.linear(g.weight("w", DType::F16, [45, 64]))),
        ("expert_linear", |g, x| {
            let experts = g.full([195, 4], 1.0).cast(DType::I32);
            x.reshape([195, 4, 64]).expert_linear(g.weight("w", DType::Q8_0, [2, 45, 64]), experts)
        }),
        ("scatter_add", |g, x| g.parameter("base", [780, 64]).scatter_add(g.iota(780), x.reshape([780, 64]))),
        ("im2col", |_, x| x.im2col([2, 2], Sliding::new().padding([1, 1]))),
        ("max_pool", |_, x| x.max_pool([3, 3], Sliding::new())),
        ("causal_conv", |g, x| {
            let history = g.variable("history", [1, 2, 256]);
            x.reshape([195, 256]).causal_conv(g.parameter("w", [256, 3]), history, moves(g)).0
        }),
        ("delta_rule", |g, x| {
            let (cues, gates) =
                (g.parameter("cues", [195, 1, 3]), [g.full([195, 4], -0.1), g.full([195, 4], 0.5)]);
            cues.delta_rule(
                cues,
                x.reshape([195, 4, 64]),
                gates,
                g.variable("memory", [1, 4, 3, 64]),
                moves(g),
            )
            .0
        }),
    ];
    let mut moves = [Slot::NONE; 2 * 195];
    moves[0] = Slot::EMPTY;
    let mut x = vec![0.5; SHAPE.iter().product()];
    (x[30_001], x[49_000]) = (f32::NAN, f32::NAN);
    for (name, op) in ops {
        let g = Builder::new();
        g.output("y", op(&g, g.input("x", DType::F32, SHAPE)));
        let graph = g.finish().unwrap();
        let inputs = &[F32(&x), I32(&moves)][..graph.inputs().count()];
        let mut expected = report(&mut load(&Reference, &graph, true), &[], inputs).index;
        if name == "softmax" {
            // The reference runs the definition, whose first step keeps one number a row.
            expected[3] = 0;
        }
        for threads in 1..=4 {
            let found = report(&mut load(&cpu(threads), &graph, true), &[], inputs);
            assert_eq!((found.op, &found.index), (name, &expected), "on {threads} threads");
        }
    }
}

#[test]
fn a_fused_step_names_the_matmul_and_the_weight_that_went_wrong() {
    let g = Builder::new();
    let x = g.input("x", DType::F32, [2, 32]);
    let [gate, up] = ["gate", "up"].map(|name| {
        x.linear(g.weight(&format!("blk.0.{name}.weight"), DType::F32, [40, 32]))
            .named(format!("blk.0.{name}"))
    });
    g.output("y", gate.glu(up, Activation::Silu));
    let graph = g.finish().unwrap();
    let (mut weights, mut values) = (weights_for(&graph), [1.0; 40 * 32]);
    values[37 * 32 + 5] = f32::NEG_INFINITY;
    let data = DType::F32.encode_to_vec(&values).into();
    weights.insert("blk.0.up.weight".into(), StoredTensor { dtype: DType::F32, shape: vec![40, 32], data });
    let mut session = Session::new(&cpu(2), graph, &weights).unwrap();
    session.diagnostics().check_numbers = true;
    let message = report(&mut session, &[], &[F32(&[1.0; 64])]).to_string();
    let expected = "node 1 (linear) computed -inf at [0, 37] of blk.0.up, from x, blk.0.up.weight (built at ";
    assert!(message.starts_with(expected) && message.contains("numbers.rs"), "{message}");
    assert!(session.output("y").unwrap_err().to_string().contains("the latest run failed"));
}

#[test]
fn state_is_checked_as_it_is_stored() {
    let g = Builder::new();
    let (rows, slots) = (g.input("rows", DType::F32, [1, 2, 3]), g.input("slots", DType::I32, [1]));
    let [keys, values] =
        ["keys", "values"].map(|name| g.pages(name, DType::F16, [2, 2, 32, 3]).write_rows(rows, slots));
    let map = PageMap {
        spans: g.input("spans", DType::I32, [1, 3]),
        page_table: g.input("pages", DType::I32, [1, 2]),
    };
    g.output("y", g.input("queries", DType::F32, [1, 2, 3]).paged_attention(keys, values, map, 1.0));
    AdamW::new().apply(&[(g.parameter("w", [2]), g.input("gradient", DType::F32, [2]))], 0.1);
    let graph = g.finish().unwrap();
    for backend in [&cpu(2) as &dyn Backend, &Reference] {
        let found = |row: f32, query: f32, gradient: f32| {
            let (rows, queries, gradient) =
                ([0.0, 0.0, 0.0, 0.0, row, 0.0], [0.0, 0.0, 0.0, query, 0.0, 0.0], [1.0, gradient]);
            let inputs =
                [F32(&rows), I32(&[39]), I32(&[0, 39, 40]), I32(&[0, 1]), F32(&queries), F32(&gradient)];
            let found = report(&mut load(backend, &graph, true), &[], &inputs);
            (found.tensor, found.index)
        };
        assert_eq!(found(70_000.0, 0.0, 0.0), ("keys".into(), vec![1, 1, 7, 1]));
        assert_eq!(found(0.0, f32::NAN, 0.0), ("y".into(), vec![0, 1, 0]));
        assert_eq!(found(0.0, 0.0, f32::NAN), ("w".into(), vec![1]));
    }
}

#[test]
fn quantised_pages_hide_no_nan_from_attention() {
    for dtype in [DType::Q8_0, DType::Q4_0] {
        let g = Builder::new();
        let slots = g.input("slots", DType::I32, [1]);
        let [keys, values] = ["keys", "values"].map(|name| {
            g.pages(name, dtype, [1, 1, 32, 32]).write_rows(g.input(name, DType::F32, [1, 1, 32]), slots)
        });
        let map = PageMap {
            spans: g.input("spans", DType::I32, [1, 3]),
            page_table: g.input("pages", DType::I32, [1, 1]),
        };
        g.output("y", g.full([1, 1, 32], 1.0).paged_attention(keys, values, map, 1.0));
        let mut session = load(&cpu(1), &g.finish().unwrap(), false);

        let (sound, mut spoilt) = ([0.5; 32], [0.5; 32]);
        spoilt[7] = f32::NAN;
        for (key, value, is_nan) in [(spoilt, sound, true), (sound, spoilt, true), (sound, sound, false)] {
            session.submit(&[], &[I32(&[0]), F32(&key), F32(&value), I32(&[0, 0, 1]), I32(&[0])]).unwrap();
            assert_eq!(session.output("y").unwrap()[7].is_nan(), is_nan, "{dtype}");
        }
    }
}

#[test]
fn a_mask_is_no_fault_but_a_row_that_it_hides_entirely_is() {
    let g = Builder::new();
    let x = g.input("x", DType::F32, [1, 2, 2]);
    let y = x.attention(x, x, Some(g.input("mask", DType::F32, [2, 2]).copy() * 2.0), 1.0).named("y");
    g.output("gradient", y.sum_all().gradients(&[x])[0]);
    let (graph, hidden) = (g.finish().unwrap(), f32::NEG_INFINITY);
    for backend in [&cpu(2) as &dyn Backend, &Reference] {
        let mut session = load(backend, &graph, true);
        session.submit(&[], &[F32(&[1.0; 4]), F32(&[0.0, hidden, 0.0, 0.0])]).unwrap();
        assert!(
            report(&mut session, &[], &[F32(&[1.0; 4]), F32(&[0.0, 0.0, hidden, hidden])]).number.is_nan()
        );
        let found = report(&mut session, &[], &[F32(&[1.0; 4]), F32(&[0.0, 0.0, f32::MAX, 0.0])]);
        assert_eq!((found.op, found.index, found.number), ("scale", vec![1, 0], f32::INFINITY));
    }
}

#[test]
fn what_an_earlier_run_left_in_a_gap_is_not_checked() {
    let g = Builder::new();
    let columns = g.input("x", DType::F32, (g.count("rows", 4), 3)).transpose().sqrt();
    g.output("y", g.full([5, 3], 1.0).matmul(columns).transpose());
    let mut session = load(&cpu(2), &g.finish().unwrap(), false);
    session.submit(&[4], &[F32(&[-1.0; 12])]).unwrap();
    assert!(session.output("y").unwrap()[0].is_nan(), "nothing is checked unless asked");
    session.diagnostics().check_numbers = true;
    session.submit(&[2], &[F32(&[4.0; 6])]).unwrap();
    assert_eq!(report(&mut session, &[2], &[F32(&[4.0, 4.0, 4.0, 4.0, 4.0, -1.0])]).index, [2, 1]);
}

#[test]
fn the_checks_follow_the_build_unless_the_environment_says_otherwise() {
    let scenario = || {
        let mut session =
            Session::new(&Reference, Builder::new().finish().unwrap(), &HashMap::new()).unwrap();
        eprint!("checks: {}", session.diagnostics().check_numbers);
    };
    for (setting, expected) in [("1", true), ("0", false), ("", cfg!(debug_assertions))] {
        let said = kvern_base::testing::in_child(&[("KVERN_CHECK_NAN", setting)], scenario);
        assert!(said.contains(&format!("checks: {expected}")), "{setting:?}: {said}");
    }
}
