//! What every back end promises of the order in which a graph is built.

use std::collections::HashMap;

use kvern_files::StoredTensor;
use kvern_graph::{Activation, Builder, Graph, PageMap, Pairing, Rotation};
use kvern_plan::Input::{F32, I32};
use kvern_plan::testing::shuffled;
use kvern_plan::{Backend, Profile, Session};
use kvern_quant::DType;

const WIDTH: usize = 128;

/// A transformer's layer, in which no two nodes that can be fused are built one after the other.
fn layer() -> Graph {
    let g = Builder::new();
    let tokens = g.count("tokens", 2);
    let (x, positions) =
        (g.input("x", DType::F32, (tokens, WIDTH)), g.input("positions", DType::I32, [tokens]));
    let (spans, page_table) =
        (g.input("spans", DType::I32, (tokens, 3)), g.input("table", DType::I32, [1, 1]));
    let (gains, rotation) = (g.constant(&[1.0; WIDTH]), Rotation::new(positions, g.constant(&[0.1; 32])));
    let weight = |name| g.weight(name, DType::Q8_0, [WIDTH; 2]);
    let pages = |name| g.pages(name, DType::F16, [1, 2, 32, 64]);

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

/// Every order gives the same bits, in so many steps.
pub fn check(backend: &dyn Backend, expected_steps: usize) {
    let (graph, mut rng) = (layer(), fastrand::Rng::with_seed(1));
    let mut noise = |len: usize| Vec::from_iter((0..len).map(|_| (rng.f32() - 0.5) / 4.0));
    let mut weights = HashMap::new();
    for weight in graph.weights() {
        let data = DType::Q8_0.encode_to_vec(&noise(WIDTH * WIDTH)).into();
        weights.insert(weight.name.clone(), StoredTensor { dtype: DType::Q8_0, shape: vec![WIDTH; 2], data });
    }
    let x = noise(2 * WIDTH);
    let run = |graph: Graph| {
        let (mut session, profile) = (Session::new(backend, graph, &weights).unwrap(), Profile::default());
        session.diagnostics().profile = Some(profile.clone());
        session.submit(&[2], &[F32(&x), I32(&[0, 1]), I32(&[0, 0, 1, 0, 0, 2]), I32(&[0])]).unwrap();
        let table = profile.to_string();
        let steps: usize = table.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap();
        assert_eq!(steps, expected_steps, "{table}");
        Vec::from_iter(session.output("y").unwrap().iter().map(|number| number.to_bits()))
    };
    let expected = run(graph.clone());
    for seed in 0..3 {
        assert_eq!(run(shuffled(&graph, seed)), expected, "seed {seed}");
    }
}
