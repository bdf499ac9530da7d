//! Parameters, variables and recurrent state.

use std::collections::HashMap;

use kvern_files::StoredTensor;
use kvern_graph::{Activation, AdamW, Builder, Graph, Optimizer, Sgd, Slot};
use kvern_plan::Input::{F32, I32};
use kvern_plan::{Backend, Reference, Session};
use kvern_quant::DType;

use crate::{bits, cpu, load, noise};

const NONE: i32 = Slot::NONE;

fn stored(dtype: DType, values: &[f32]) -> StoredTensor {
    StoredTensor { dtype, shape: vec![values.len()], data: dtype.encode_to_vec(values).into() }
}

/// Training that draws `w` towards (3, −1).
fn descent(optimizer: impl Optimizer) -> Graph {
    let g = Builder::new();
    let (miss, _unused) = (g.parameter("w", [2]) - g.constant(&[3.0, -1.0]), g.parameter("unused", [1]));
    optimizer.minimize((miss * miss).sum_all(), 0.25);
    g.finish().unwrap()
}

fn start() -> HashMap<String, StoredTensor> {
    HashMap::from([
        ("w".into(), stored(DType::F16, &[1.0, 1.0])),
        ("unused".into(), stored(DType::F32, &[5.0])),
    ])
}

#[test]
fn optimizers_take_the_steps_worked_by_hand() {
    let cases = [
        (descent(Sgd::new()), [[2.0, 0.0], [2.5, -0.5]]),
        (descent(Sgd::new().momentum(0.5).weight_decay(1.0)), [[1.75, -0.25], [2.3125, -1.1875]]),
        (
            descent(AdamW::new().betas([0.5, 0.0]).weight_decay(0.0)),
            [[1.25, 0.75], [1.511_904_8, 0.488_095_2]],
        ),
    ];
    for (graph, steps) in cases {
        for backend in [&cpu(2) as &dyn Backend, &Reference] {
            let mut session = Session::new(backend, graph.clone(), &start()).unwrap();
            for expected in steps {
                session.submit(&[], &[]).unwrap();
                let found = session.state("w").unwrap();
                assert!(
                    (0..2).all(|at| (found[at] - expected[at]).abs() < 1e-6),
                    "{found:?} is not {expected:?}"
                );
            }
            assert_eq!(session.state("unused").unwrap(), [5.0]);
        }
    }
}

#[test]
fn training_resumes_from_saved_state_with_the_same_bits() {
    let (cpu, graph) = (cpu(1), descent(AdamW::new()));
    let mut first = Session::new(&cpu, graph.clone(), &start()).unwrap();
    (0..3).for_each(|_| first.submit(&[], &[]).unwrap());
    let names = graph.states().map(|(id, _)| graph[id].name.clone());
    let saved: HashMap<_, _> =
        names.map(|name| (name.clone(), stored(DType::F32, first.state(&name).unwrap()))).collect();
    let mut second = Session::new(&cpu, graph.clone(), &saved).unwrap();
    let [went_on, resumed] = [&mut first, &mut second].map(|session| {
        session.submit(&[], &[]).unwrap();
        bits(session.state("w").unwrap())
    });
    assert_eq!(resumed, went_on);
}

#[test]
fn a_missing_parameter_or_a_misshapen_variable_is_named() {
    let refusal = |change: &dyn Fn(&mut HashMap<String, StoredTensor>)| {
        let mut weights = start();
        change(&mut weights);
        Session::new(&cpu(1), descent(AdamW::new()), &weights).err().unwrap().to_string()
    };
    assert_eq!(refusal(&|weights| _ = weights.remove("w")), "the weight w is missing");
    let misshapen = refusal(&|weights| _ = weights.insert("w.mean".into(), stored(DType::F32, &[0.0])));
    assert_eq!(misshapen, "the weight w.mean is F32 [1], not F32 [2]");
}

fn recurrent() -> Graph {
    let g = Builder::new();
    let rows = g.count("rows", 12);
    let (x, moves) = (g.input("x", DType::F32, (rows, 64)), g.input("moves", DType::I32, (rows, 2)));
    let (x, _) =
        x.causal_conv(g.weight("taps", DType::F32, [64, 4]), g.variable("history", [3, 3, 64]), moves);
    let (heads, gate) = (x.reshape((rows, 2, 32)), x.slice(1, 0..2).sigmoid());
    g.output(
        "y",
        heads.delta_rule(heads, heads.cos(), [-gate, gate], g.variable("memory", [3, 2, 32, 32]), moves).0,
    );
    g.finish().unwrap()
}

#[test]
fn how_a_sequence_is_cut_into_runs_changes_no_bit() {
    let (x, mut session) = (noise(1, 12 * 64), load(&cpu(2), &recurrent(), true));
    let [whole, fives, ones] = [12, 5, 1].map(|rows| {
        let run = |(index, x): (usize, &[f32])| {
            let mut moves = vec![NONE; x.len() / 32];
            (moves[0], moves[x.len() / 32 - 1]) = (if index == 0 { Slot::EMPTY } else { 1 }, 1);
            session.submit(&[x.len() / 64], &[F32(x), I32(&moves)]).unwrap();
            bits(session.output("y").unwrap())
        };
        x.chunks(rows * 64).enumerate().flat_map(run).collect::<Vec<_>>()
    });
    assert!(fives == whole && ones == whole);
}

#[cfg(target_os = "linux")]
#[test]
fn slots_take_memory_only_once_they_are_used() {
    const SLOTS: usize = 1 << 14;
    let g = Builder::new();
    let (x, moves) = (g.full([1, 16, 128], 0.05), g.input("moves", DType::I32, [1, 2]));
    let memory = g.variable("memory", [SLOTS, 16, 128, 128]);
    g.output("y", x.delta_rule(x, x, [g.full([1, 16], -0.1), g.full([1, 16], 0.5)], memory, moves).0);
    let mut session = load(&cpu(2), &g.finish().unwrap(), true);
    for moves in [[Slot::EMPTY, 7], [7, SLOTS as i32 - 1]] {
        session.submit(&[], &[I32(&moves)]).unwrap();
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")).unwrap();
    // Other tests share the process, so the bound is a quarter of the 16 GiB that the slots span.
    assert!(resident.trim().parse::<usize>().unwrap() < 4 << 20, "{resident} KiB");
}

#[test]
fn wrong_slots_are_refused() {
    let mut session = load(&cpu(1), &recurrent(), true);
    let wrong = [
        ([NONE, 0, NONE, NONE], "holds [-1, 0] in row 0"),
        ([0, NONE, 3, NONE], "holds [3, -1] in row 1"),
        ([0, Slot::EMPTY, NONE, NONE], "holds [0, -2] in row 0"),
        ([0, 1, NONE, 1], "names the slot 1 twice"),
        ([0, 1, 1, NONE], "load the slot 1, which another saves"),
    ];
    for (moves, expected) in wrong {
        let message = session.submit(&[2], &[F32(&[0.0; 128]), I32(&moves)]).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    session.submit(&[0], &[F32(&[]), I32(&[])]).unwrap();
}

#[test]
fn indices_keep_their_bits_and_computed_ones_are_bounded() {
    let g = Builder::new();
    let given = g.input("given", DType::I32, [2, 2]);
    g.output("turned", given.transpose());
    g.output("rows", g.constant(&[7.0, 8.0]).reshape([2, 1]).gather(given.slice(1, 0..1).copy()));
    let graph = g.finish().unwrap();
    for backend in [&cpu(1) as &dyn Backend, &Reference] {
        let mut session = load(backend, &graph, true);
        session.submit(&[], &[I32(&[1, i32::MAX - 1, 0, -1])]).unwrap();
        assert_eq!(session.output_indices("turned").unwrap(), [1, 0, i32::MAX - 1, -1]);
        assert_eq!(session.output("rows").unwrap(), [8.0, 7.0]);
        assert_eq!(session.output("turned").unwrap_err().to_string(), "the output turned is I32, not F32");
        let message = session.submit(&[], &[I32(&[1, 0, 2, 0])]).unwrap_err().to_string();
        assert!(message.starts_with("an operand of gather holds 2, which is outside 0..2"), "{message}");
    }
}

#[test]
fn computed_indices_are_bounded_by_each_matmul_of_a_fused_step() {
    let g = Builder::new();
    let (x, picks) = (g.full([1, 1, 4], 1.0).copy(), g.input("pick", DType::I32, [1, 1]).copy());
    let [gate, up] = [("gate", 3), ("up", 2)]
        .map(|(name, experts)| x.expert_linear(g.weight(name, DType::F32, [experts, 4, 4]), picks));
    g.output("y", gate.glu(up, Activation::Silu));

    let message =
        load(&cpu(1), &g.finish().unwrap(), true).submit(&[], &[I32(&[2])]).unwrap_err().to_string();
    assert!(message.contains("holds 2, which is outside 0..2"), "{message}");
}
