//! The planner's choices, and the verifier's answer to plans that are corrupted on purpose.

use kvern_graph::{Activation, Builder, Graph, Op, PageMap, Pairing, Rotation, Tensor, ValueId};
use kvern_quant::DType::{F32, I32};

use super::replay;
use crate::{Group, Limits, Lowering, Place, Plan};

/// One step a node.
impl Lowering for Limits {
    type Kernel = ();

    fn limits(&self) -> Limits {
        *self
    }

    fn has_kernel(&self, op: Op) -> bool {
        !matches!(op, Op::Glu(_))
    }

    fn lower(&self, graph: &Graph, group: &Group) -> ((), usize) {
        ((), if matches!(graph.nodes()[group.nodes.start].op, Op::Concat { .. }) { 100 } else { 0 })
    }
}

const LIMITS: Limits = Limits { alignment: 64, buffer_bytes: 1 << 20, reuse: true, shared: true };

fn plan(limits: Limits, build: impl for<'g> FnOnce(&'g Builder, Tensor<'g>) -> Tensor<'g>) -> Plan<()> {
    let g = Builder::new();
    g.output("result", build(&g, g.input("x", F32, [16, 16])));
    Plan::new(&limits, &g.finish().unwrap()).unwrap()
}

fn id(plan: &Plan<()>, name: &str) -> ValueId {
    plan.graph.values().find(|(_, value)| value.name == name).unwrap().0
}

fn place(plan: &Plan<()>, name: &str) -> Place {
    plan.place(id(plan, name)).unwrap()
}

fn diamond() -> Plan<()> {
    plan(LIMITS, |_, x| {
        let a = (x + 1.0).named("a");
        let (b, c) = (a.sin().named("b"), a.cos().named("c"));
        (b * c).named("d").concat(c, 1).named("e")
    })
}

#[test]
fn independent_steps_share_a_wave_and_dead_memory_is_reused() {
    let plan = diamond();
    assert_eq!(plan.waves(), [0..1, 1..3, 3..4, 4..5]);
    assert_eq!(place(&plan, "d"), place(&plan, "b"), "in place at the last use");
    assert_ne!(place(&plan, "a"), place(&plan, "x"), "never over the caller's input");
    assert_ne!(place(&plan, "c"), place(&plan, "a"), "never while a neighbour reads it");
    assert_eq!(plan.scratch(4), Some(place(&plan, "a")));
}

#[test]
fn a_long_chain_needs_no_more_memory_than_a_short_one() {
    let chain =
        |len| plan(LIMITS, |_, x| (0..len).fold(x, |x, _| x + x.glu(x, Activation::Silu))).buffers().to_vec();
    assert_eq!(chain(50), chain(2));
}

#[test]
fn nothing_runs_in_place_over_another_layout_a_second_operand_or_an_output() {
    let plan = plan(LIMITS, |g, x| {
        let a = (x + 1.0).named("a");
        let b = (a.permute(&[1, 0]) + 1.0).named("b");
        let c = (b + b.slice(0, 0..1)).named("c");
        g.output("kept", c);
        (c + 1.0).named("d")
    });
    for (operand, result) in [("a", "b"), ("b", "c"), ("c", "d")] {
        assert_ne!(place(&plan, operand), place(&plan, result));
    }
}

#[test]
fn the_ops_in_the_table_run_in_place_and_no_others_may() {
    type Build = for<'g> fn(&'g Builder, Tensor<'g>) -> Tensor<'g>;
    let ops: [(Build, bool); 12] = [
        (|_, a| a.fill(1.0), true),
        (|_, a| a * 2.0, true),
        (|_, a| a.tanh(), true),
        (|_, a| a / 2.0, true),
        (|g, a| g.constant(&[1.0; 16]).select(a, 0.0), true),
        (|g, a| a.rms_norm(g.constant(&[1.0; 16]), 0.1), true),
        (|g, a| a.layer_norm(g.constant(&[1.0; 16]), g.constant(&[0.0; 16]), 0.1), true),
        (|_, a| a.softmax(), true),
        (
            |g, a| {
                a.reshape([16, 1, 16]).rope(Rotation::new(g.iota(16), g.constant(&[1.0])), Pairing::Halves)
            },
            true,
        ),
        (|_, a| a.copy(), false),
        (|g, a| a.matmul(g.full([16, 16], 1.0)), false),
        (|g, a| a.take(g.iota(16).broadcast([16, 16])), false),
    ];
    for (index, (op, allowed)) in ops.into_iter().enumerate() {
        let build = |limits| plan(limits, |g, x| op(g, (x + 1.0).named("a")).named("b"));
        let (thrifty, mut plain) = (build(LIMITS), build(Limits { reuse: false, ..LIMITS }));
        assert_eq!(place(&thrifty, "a") == place(&thrifty, "b"), allowed, "op {index}");
        assert_ne!(place(&plain, "a"), place(&plain, "b"), "op {index}");
        let result = id(&plain, "b");
        plain.memory.values[result.0] = Some(place(&plain, "a"));
        assert_eq!(replay(&plain, LIMITS).is_ok(), allowed, "op {index}");
    }
}

#[test]
fn a_parameter_is_not_updated_in_the_wave_that_reads_it() {
    let mut plan = plan(LIMITS, |g, x| {
        let parameter = g.parameter("w", [16, 16]);
        (x.matmul(parameter), parameter.assign(x)).0
    });
    assert_eq!(plan.waves(), [0..1, 1..2]);
    plan.waves = Vec::from_iter(Some(0..2));
    assert!(replay(&plan, LIMITS).unwrap_err().contains("in the same wave"));
}

fn attend_then_overwrite() -> Plan<()> {
    plan(LIMITS, |g, x| {
        let [keys, values] = ["keys", "values"].map(|name| g.pages(name, F32, [1, 1, 32, 16]));
        let map =
            PageMap { spans: g.input("spans", I32, [16, 3]), page_table: g.input("table", I32, [1, 1]) };
        let rows = x.reshape([16, 1, 16]);
        let result = rows.paged_attention(keys, values, map, 1.0);
        keys.write_rows(rows, g.input("slots", I32, [16]));
        result
    })
}

#[test]
fn a_state_write_follows_the_reads_of_the_version_it_replaces() {
    let mut plan = attend_then_overwrite();
    assert_eq!(plan.waves(), [0..1, 1..2]);
    plan.waves.pop();
    plan.waves[0].end = 2;
    assert!(replay(&plan, LIMITS).unwrap_err().contains("in the same wave"));
}

#[test]
fn nodes_in_a_wrong_order_are_rejected() {
    for (mut plan, lost) in [(diamond(), "a"), (attend_then_overwrite(), "keys")] {
        let mut order = Vec::from_iter(0..plan.steps.len());
        order.swap(0, 1);
        plan.graph = plan.graph.reordered(&order);
        plan.steps
            .iter_mut()
            .zip(plan.graph.nodes())
            .for_each(|(step, node)| step.writes.clone_from(&node.outputs));
        assert!(replay(&plan, LIMITS).unwrap_err().contains(&format!("{lost}, which is not in memory")));
    }
}

#[test]
fn random_graphs_get_sound_plans_within_small_buffers() {
    for seed in 0..400 {
        let limits = Limits { alignment: 256, buffer_bytes: 4096, shared: seed % 2 == 0, ..LIMITS };
        let mut rng = fastrand::Rng::with_seed(seed);
        let plan = plan(limits, |_, x| {
            let mut made = vec![x];
            for _ in 0..30 {
                let [a, b] = [(); 2].map(|()| made[rng.usize(made.len().saturating_sub(5)..made.len())]);
                made.push(match rng.u8(0..5) {
                    0 => a.permute(&[1, 0]),
                    1 => a * b.sum(1),
                    2 => a.concat(b, 1).slice(1, 8..24),
                    3 => a.glu(b, Activation::Silu),
                    _ => a + b,
                });
            }
            made[30]
        });
        assert!(plan.buffers().len() > 1 && plan.buffers().iter().all(|&size| size <= 4096));
        assert_eq!(replay(&plan, Limits { shared: false, ..limits }).is_ok(), !limits.shared);
    }
}

#[test]
fn corrupted_plans_are_rejected() {
    let sound = diamond();
    let verdict = |corrupt: &dyn Fn(&mut Plan<()>)| {
        let mut plan = sound.clone();
        corrupt(&mut plan);
        replay(&plan, LIMITS).unwrap_err()
    };
    let moved = |name, to: Place| verdict(&|plan| plan.memory.values[id(&sound, name).0] = Some(to));
    let shifted = |name, by| Place { buffer: 0, offset: place(&sound, name).offset + by };
    let verdicts = [
        (moved("c", place(&sound, "b")), "in the same wave"),
        (moved("c", place(&sound, "a")), "in the same wave"),
        (moved("d", shifted("b", 64)), "in the same wave"),
        (moved("a", place(&sound, "x")), "x is not in memory at the end"),
        (moved("a", shifted("a", 4)), "misaligned"),
        (moved("e", shifted("e", 64)), "out of bounds"),
        (moved("a", Place { buffer: 1, offset: 0 }), "out of bounds"),
        (verdict(&|plan| plan.memory.scratch[4] = Some(place(&sound, "c"))), "in the same wave"),
        (verdict(&|plan| plan.waves = vec![0..3, 3..5]), "a, which is not in memory"),
        (verdict(&|plan| plan.steps[2].writes.clear()), "c, which is not in memory"),
        (verdict(&|plan| plan.steps.swap(1, 2)), "do not cover the nodes"),
    ];
    for (verdict, expected) in verdicts {
        assert!(verdict.contains(expected), "{verdict:?} lacks {expected:?}");
    }
}
