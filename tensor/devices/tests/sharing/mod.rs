//! What every back end promises of shared weights, and of state that is exported or shared.

use std::collections::HashMap;

use kvern_files::{DeviceCopies, StoredTensor, TensorSource};
use kvern_graph::{Builder, Graph, PageMap, Slot};
use kvern_plan::Input::{F32, I32};
use kvern_plan::{Backend, ExportedState, Session};
use kvern_quant::DType;

const WIDTH: usize = 64;
const PAGES: usize = 40;
const SLOTS: usize = 30;

struct Source(HashMap<String, StoredTensor>, DeviceCopies);

impl TensorSource for Source {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        self.0.tensor(name)
    }

    fn device_copies(&self) -> Option<&DeviceCopies> {
        Some(&self.1)
    }
}

fn noise(seed: u64, len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

fn bits(session: &mut Session) -> Vec<u32> {
    session.output("y").unwrap().iter().map(|number| number.to_bits()).collect()
}

fn load(backend: &dyn Backend, graph: Graph, source: &dyn TensorSource) -> Session {
    let mut session = Session::new(backend, graph, source).unwrap();
    session.diagnostics().check_numbers = false;
    session
}

/// Two programs hold one copy of the weights that both read, and the last of them frees it.
pub fn check_weights(backend: &dyn Backend) {
    let source = || {
        let matrix = |seed| DType::Q8_0.encode_to_vec(&noise(seed, WIDTH * WIDTH)).into();
        let stored = |seed| StoredTensor { dtype: DType::Q8_0, shape: vec![WIDTH; 2], data: matrix(seed) };
        Source(HashMap::from([("a".into(), stored(1)), ("b".into(), stored(2))]), DeviceCopies::default())
    };
    let chain = |names: &[&str], source: &Source| {
        let g = Builder::new();
        let x = g.input("x", DType::F32, [1, WIDTH]);
        g.output("y", names.iter().fold(x, |x, name| x.linear(g.weight(name, DType::Q8_0, [WIDTH; 2]))));
        load(backend, g.finish().unwrap(), source)
    };
    let run = |session: &mut Session| {
        session.submit(&[], &[F32(&noise(3, WIDTH))]).unwrap();
        bits(session)
    };

    let mut shared = source();
    let first = chain(&["a"], &shared);
    let one = shared.1.bytes();
    assert!(one >= WIDTH * WIDTH);
    // With the tensor gone, only the first program's copy can serve.
    shared.0.remove("a");
    let mut second = chain(&["b", "a"], &shared);
    assert_eq!(shared.1.bytes(), 2 * one);
    drop(first);
    assert_eq!(shared.1.bytes(), 2 * one);
    assert_eq!(run(&mut second), run(&mut chain(&["b", "a"], &source())));
    drop(second);
    assert_eq!(shared.1.bytes(), 0);
}

/// One token goes through a convolution, and then attention over all of its page.
fn hybrid(backend: &dyn Backend, dtype: DType) -> Session {
    let g = Builder::new();
    let (x, moves) = (g.input("x", DType::F32, [1, WIDTH]), g.input("moves", DType::I32, [1, 2]));
    let history = g.variable("history", [SLOTS, 2, WIDTH]);
    let x = x.causal_conv(g.full([WIDTH, 3], 0.5), history, moves).0.reshape([1, 2, WIDTH / 2]);
    let slots = g.input("slots", DType::I32, [1]);
    let pages = |name| g.pages(name, dtype, [PAGES, 2, 32, WIDTH / 2]);
    let (keys, values) = (pages("keys").write_rows(x, slots), pages("values").write_rows(x.sin(), slots));
    let (spans, page_table) = (g.input("spans", DType::I32, [1, 3]), g.input("table", DType::I32, [1, 1]));
    g.output("y", x.paged_attention(keys, values, PageMap { spans, page_table }, 1.0));
    load(backend, g.finish().unwrap(), &HashMap::new())
}

fn step(session: &mut Session, position: i32, page: i32, moves: [i32; 2]) -> Vec<u32> {
    let (x, slots, spans) = (noise(position as u64, WIDTH), [32 * page + position], [0, 0, position + 1]);
    session.submit(&[], &[F32(&x), I32(&moves), I32(&slots), I32(&spans), I32(&[page])]).unwrap();
    bits(session)
}

/// A sequence goes on with the same bits in another session, on other pages and slots.
pub fn check_export(backend: &dyn Backend) {
    for dtype in [DType::F16, DType::Q4_0] {
        let (mut old, mut new) = (hybrid(backend, dtype), hybrid(backend, dtype));
        for position in 0..3 {
            step(&mut old, position, 2, [if position == 0 { Slot::EMPTY } else { 1 }, 1]);
        }
        // A recording of this run must not outlive the addresses that it used.
        let [_, _, without] = [(); 3].map(|()| step(&mut new, 3, 0, [0, Slot::NONE]));
        for (name, from, to) in [("keys", 2, 35), ("values", 2, 35), ("history", 1, 20)] {
            let exported = old.export_state(name, &[SLOTS - 1, from]).unwrap();
            let (unused, _) = exported.bytes.split_at(exported.bytes.len() / 2);
            assert!(unused.iter().all(|&byte| byte == 0), "{name}");
            new.import_state(name, &[5, to], &exported).unwrap();
            assert_eq!(new.export_state(name, &[5, to]).unwrap(), exported);
        }
        let expected = step(&mut old, 3, 2, [1, 1]);
        assert_eq!(step(&mut new, 3, 35, [20, 20]), expected, "{dtype}");
        assert_ne!(without, expected);

        let page = old.export_state("keys", &[2]).unwrap();
        let slot = old.export_state("history", &[1]).unwrap();
        let short = ExportedState { bytes: page.bytes[4..].into(), ..page.clone() };
        for (name, index, given, expected) in [
            ("keys", PAGES, &page, "pages or slots 0..40, and not 40"),
            ("keys", 0, &slot, "not F32 [2, 64]"),
            ("keys", 0, &short, "bytes, not"),
            ("queries", 0, &page, "no state queries"),
        ] {
            let message = new.import_state(name, &[index], given).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}

/// Two sessions that take turns on one set of pages compute what one does alone, whichever makes the pages grow.
pub fn check_bound_pages(backend: &dyn Backend) {
    let [mut alone, mut owner, mut binder] = [(); 3].map(|()| hybrid(backend, DType::F16));
    for name in ["keys", "values"] {
        binder.bind_pages(name, &mut owner, name).unwrap();
    }
    let refusal = binder.bind_pages("history", &mut owner, "history").unwrap_err().to_string();
    assert!(refusal.contains("only pages can be shared"), "{refusal}");
    assert!(binder.bind_pages("values", &mut owner, "keys").is_err());

    let (mut sessions, fresh) = ([owner, binder], [Slot::EMPTY, Slot::NONE]);
    for (turn, (position, page)) in
        [(0, 0), (1, 0), (2, 0), (0, 9), (1, 9), (3, 0), (0, 39), (2, 9)].into_iter().enumerate()
    {
        assert_eq!(
            step(&mut sessions[turn % 2], position, page, fresh),
            step(&mut alone, position, page, fresh)
        );
    }
    let [owner, mut binder] = sessions;
    drop(owner);
    assert_eq!(step(&mut binder, 1, 39, fresh), step(&mut alone, 1, 39, fresh));
}
