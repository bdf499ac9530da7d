//! What every back end promises of the order in which a graph is built, and in which its tokens come.

use std::collections::HashMap;
use std::ops::Range;

use kvern_files::StoredTensor;
use kvern_graph::{Activation, Builder, Graph, PageMap, Pairing, Rotation};
use kvern_plan::Input::{F32, I32};
use kvern_plan::testing::shuffled;
use kvern_plan::{Backend, Profile, Session};
use kvern_quant::DType;

const WIDTH: usize = 128;
const PAGES: usize = 7;

/// A transformer's layer, in which no two nodes that can be fused are built one after the other.
fn layer() -> Graph {
    let g = Builder::new();
    let tokens = g.count("tokens", 32 * PAGES);
    let (x, positions) =
        (g.input("x", DType::F32, (tokens, WIDTH)), g.input("positions", DType::I32, [tokens]));
    let (spans, page_table) =
        (g.input("spans", DType::I32, (tokens, 3)), g.input("table", DType::I32, [1, PAGES]));
    let (gains, rotation) = (g.constant(&[1.0; WIDTH]), Rotation::new(positions, g.constant(&[0.1; 32])));
    let weight = |name| g.weight(name, DType::Q8_0, [WIDTH; 2]);
    let pages = |name| g.pages(name, DType::F16, [PAGES, 2, 32, 64]);

    let normed = x.rms_norm(gains, 1e-5);
    let heads = |name| normed.linear(weight(name)).reshape((tokens, 2, 64));
    let values = pages("values").write_rows(heads("v"), positions);
    let keys = pages("keys").write_rows(heads("k").rope(rotation, Pairing::Halves), positions);
    let queries = heads("q").rope(rotation, Pairing::Halves);
    let attended = queries.paged_attention(keys, values, PageMap { spans, page_table }, 0.1);
    let x = x + attended.reshape((tokens, WIDTH)).linear(weight("o"));
    let normed = x.rms_norm(gains, 1e-5);
    let up = normed.linear(weight("up"));
    g.output("y", x + normed.linear(weight("gate")).glu(up, Activation::Silu).linear(weight("down")));
    g.finish().unwrap()
}

fn noise(len: usize, seed: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    Vec::from_iter((0..len).map(|_| (rng.f32() - 0.5) / 4.0))
}

fn load(backend: &dyn Backend, graph: Graph) -> Session {
    let weights = ["q", "k", "v", "o", "gate", "up", "down"].map(String::from).into_iter().zip(1000..);
    let weights = weights.map(|(name, seed)| {
        let data = DType::Q8_0.encode_to_vec(&noise(WIDTH * WIDTH, seed)).into();
        (name, StoredTensor { dtype: DType::Q8_0, shape: vec![WIDTH; 2], data })
    });
    Session::new(backend, graph, &weights.collect::<HashMap<_, _>>()).unwrap()
}

/// The result for these tokens of one sequence.
fn bits(session: &mut Session, tokens: Range<usize>) -> Vec<u32> {
    let x = Vec::from_iter(tokens.clone().flat_map(|token| noise(WIDTH, token)));
    let positions = Vec::from_iter(tokens.map(|token| token as i32));
    let spans = Vec::from_iter(positions.iter().flat_map(|position| [0, 0, position + 1]));
    let table = Vec::from_iter(0..PAGES as i32);
    session.submit(&[positions.len()], &[F32(&x), I32(&positions), I32(&spans), I32(&table)]).unwrap();
    Vec::from_iter(session.output("y").unwrap().iter().map(|number| number.to_bits()))
}

/// Every order gives the same bits, in so many steps.
pub fn check(backend: &dyn Backend, expected_steps: usize) {
    let run = |graph: Graph| {
        let (mut session, profile) = (load(backend, graph), Profile::default());
        session.diagnostics().profile = Some(profile.clone());
        let found = bits(&mut session, 0..2);
        let table = profile.to_string();
        let steps: usize = table.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
        assert_eq!(steps, expected_steps, "{table}");
        found
    };
    let expected = run(layer());
    for seed in 0..3 {
        assert_eq!(run(shuffled(&layer(), seed)), expected, "seed {seed}");
    }
}

/// In a step of up to 8 tokens, each has the same bits as alone. Their spans lie on both sides of a multiple of 64.
pub fn check_small_steps(backend: &dyn Backend) {
    const FIRST: usize = 189;
    let session = &mut load(backend, layer());
    bits(session, 0..FIRST);
    let alone = Vec::from_iter((FIRST..FIRST + 8).flat_map(|token| bits(session, token..token + 1)));
    for len in 2..=8 {
        assert!(bits(session, FIRST..FIRST + len) == alone[..len * WIDTH], "{len} tokens");
    }
}
