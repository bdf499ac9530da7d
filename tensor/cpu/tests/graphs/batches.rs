//! In attention and in a mixture of experts, a token's bits do not depend on its batch.

use kvern_cpu::Cpu;
use kvern_graph::{Activation, Builder, Graph, PageMap};
use kvern_plan::Input::{F32, I32};
use kvern_quant::DType;

use crate::{bits, cpu, load, noise};

const TOKENS: usize = 300;
const WIDTH: usize = 128;

/// Gate and up are one weight if they are `joined`.
fn mixture(joined: bool) -> Graph {
    let g = Builder::new();
    let x = g.input("x", DType::F32, (g.count("tokens", TOKENS), WIDTH));
    let (weights, picks) = x.linear(g.weight("router", DType::F32, [6, WIDTH])).route(3, true);
    let project =
        |name, rows| x.unsqueeze(1).expert_linear(g.weight(name, DType::Q4_0, [6, rows, WIDTH]), picks);
    let [gate, up] = if joined {
        let both = project("both", 128);
        [both.slice(2, 0..64), both.slice(2, 64..128)]
    } else {
        [project("gate", 64), project("up", 64)]
    };
    let y = gate.glu(up, Activation::Silu).expert_linear(g.weight("down", DType::Q8_0, [6, 45, 64]), picks);
    g.output("y", (y * weights.unsqueeze(2)).sum(1));
    g.finish().unwrap()
}

#[test]
fn neither_the_batch_nor_fusion_changes_a_bit_of_a_mixture() {
    let x = noise(1, TOKENS * WIDTH);
    for graph in [false, true].map(mixture) {
        let run = |cpu: &Cpu, tokens: usize| -> Vec<u32> {
            let mut session = load(cpu, &graph, true);
            session.submit(&[0], &[F32(&[])]).unwrap();
            let batch = |x: &[f32]| {
                session.submit(&[x.len() / WIDTH], &[F32(x)]).unwrap();
                bits(session.output("y").unwrap())
            };
            x.chunks(tokens * WIDTH).flat_map(batch).collect()
        };
        let expected = run(&cpu(1).without_reuse(), TOKENS);
        assert!([TOKENS, 23, 1].into_iter().all(|tokens| run(&cpu(3), tokens) == expected));
    }
}

#[test]
fn how_a_sequence_is_cut_changes_no_bit_of_attention_over_quantised_pages() {
    let x = noise(1, TOKENS * WIDTH);
    for [key_type, value_type] in [[DType::Q8_0, DType::Q4_0], [DType::Q4_0, DType::Q8_0]] {
        let g = Builder::new();
        let tokens = g.count("tokens", TOKENS);
        let (rows, slots) =
            (g.input("x", DType::F32, (tokens, 2, 64)), g.input("slots", DType::I32, [tokens]));
        let map = PageMap {
            spans: g.input("spans", DType::I32, (tokens, 3)),
            page_table: g.input("pages", DType::I32, [1, 10]),
        };
        let [keys, values] = [("keys", key_type, 0), ("values", value_type, 1)].map(|(name, dtype, head)| {
            g.pages(name, dtype, [10, 1, 32, 64]).write_rows(rows.slice(1, head..head + 1), slots)
        });
        g.output("y", rows.paged_attention(keys, values, map, 1.0));
        let (graph, pages, positions) =
            (g.finish().unwrap(), Vec::from_iter(0..10), Vec::from_iter(0..TOKENS as i32));
        let [whole, cut, single] = [TOKENS, 37, 1].map(|len| {
            let mut session = load(&cpu(2), &graph, true);
            let batch = |(x, slots): (&[f32], &[i32])| {
                let spans: Vec<i32> = slots.iter().flat_map(|&at| [0, 0.max(at - 280), at + 1]).collect();
                session.submit(&[slots.len()], &[F32(x), I32(slots), I32(&spans), I32(&pages)]).unwrap();
                bits(session.output("y").unwrap())
            };
            x.chunks(len * WIDTH).zip(positions.chunks(len)).flat_map(batch).collect::<Vec<_>>()
        });
        assert!(cut == whole && single == whole, "{key_type} and {value_type}");
    }
}
