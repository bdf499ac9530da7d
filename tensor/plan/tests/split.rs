//! Graphs that are shared among back ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kvern_files::StoredTensor;
use kvern_graph::{Builder, Graph, Node, Op, Value};
use kvern_plan::testing::{Hooked, Hooks};
use kvern_plan::{Backend, Error, Input, Placement, Reference, Session, Split};
use kvern_quant::DType;

const LAYERS: usize = 8;
const WEIGHT_BYTES: usize = 4 * 4 * 4;

/// The reference, with room for so many bytes of weights and no kernel for sines. It notes the nodes that it is given.
struct Small(usize, Arc<Mutex<Vec<Op>>>);

impl Hooks for Small {
    fn can_run(&self, node: &Node) -> bool {
        node.op.name() != "sin"
    }

    fn load(&self, graph: &Graph) -> Result<(), Error> {
        let bytes = graph.weights().map(Value::max_bytes).sum();
        if bytes > self.0 {
            return Err(Error::Memory { bytes, purpose: "weights".into(), cause: "it is small".into() });
        }
        self.1.lock().unwrap().extend(graph.nodes().iter().map(|node| node.op));
        Ok(())
    }
}

fn hooked(hooks: impl Hooks) -> Box<dyn Backend> {
    Box::new(Hooked::new(Box::new(Reference), hooks))
}

/// Layers with state, computed indices, and values that cannot cross a cut.
fn load(backend: &dyn Backend, has_sine: bool) -> Session {
    let (g, mut weights) = (Builder::new(), HashMap::new());
    let first = g.input("x", DType::F32, (g.count("rows", 5), 4));
    g.variable("unused", [2]);
    let last = (0..LAYERS).fold(first, |x, layer| {
        let numbers: Vec<f32> = (0..16).map(|at| ((at * 7 + layer) as f32).sin()).collect();
        let data = DType::F32.encode_to_vec(&numbers).into();
        weights.insert(format!("w{layer}"), StoredTensor { dtype: DType::F32, shape: vec![4, 4], data });
        let y = x.linear(g.weight(&format!("w{layer}"), DType::F32, [4, 4])).cast(DType::F16);
        let total = g.variable(&format!("total{layer}"), [1, 4]);
        let total = total.assign(total + y.transpose().tanh().sum(1).transpose());
        (y + first.take(y.argmax()) + total).tanh()
    });
    g.output("y", if has_sine { last.sin() } else { last });
    g.output("early", first * 2.0);
    Session::new(backend, g.finish().unwrap(), &weights).unwrap()
}

fn results(mut session: Session) -> Vec<f32> {
    let mut all = Vec::new();
    for rows in [3, 5, 0, 1] {
        let x: Vec<f32> = (0..rows * 4).map(|at| (at as f32).cos()).collect();
        session.submit(&[rows], &[Input::F32(&x)]).unwrap();
        ["y", "early"].iter().for_each(|name| all.extend(session.output(name).unwrap()));
        ["total0", "total7", "unused"].iter().for_each(|name| all.extend(session.state(name).unwrap()));
    }
    all
}

/// The ops that a device with this much room is given. The results must be the reference's.
fn given_to_device(room: usize, has_sine: bool, placement: Option<Placement>) -> Vec<Op> {
    let ops = Arc::<Mutex<Vec<Op>>>::default();
    let split = Split {
        devices: vec![hooked(Small(room, ops.clone()))],
        shares: Vec::new(),
        host: Box::new(Reference),
        placement,
    };
    assert_eq!(results(load(&split, has_sine)), results(load(&Reference, has_sine)));
    ops.lock().unwrap().clone()
}

#[test]
fn no_placement_changes_a_result() {
    for seed in 0..100 {
        let placement = move |graph: &Graph| {
            let mut rng = fastrand::Rng::with_seed(seed);
            graph.nodes().iter().map(|_| rng.u8(..4) == 0).collect()
        };
        assert!(!given_to_device(usize::MAX, false, Some(Arc::new(placement))).is_empty());
    }
}

#[test]
fn the_host_takes_what_the_device_has_no_kernel_for() {
    assert_eq!(given_to_device(usize::MAX, true, None), given_to_device(usize::MAX, false, None));
}

#[test]
fn the_host_takes_the_first_weights_until_the_rest_fit() {
    for layers in [LAYERS, 5, 1, 0] {
        let ops = given_to_device(layers * WEIGHT_BYTES, false, None);
        assert_eq!(ops.iter().filter(|&&op| op == Op::Linear).count(), layers);
    }
}

/// The reference with a known room for resident weights. It notes the weights that each run reads on it.
struct Card {
    room: usize,
    read: Arc<Mutex<Vec<String>>>,
}

impl Hooks for Card {
    fn free_bytes(&self) -> Option<usize> {
        Some(self.room)
    }

    fn submit(&self, graph: &Graph, _: &[Input]) -> Result<(), Error> {
        self.read.lock().unwrap().extend(graph.weights().map(|weight| weight.name.clone()));
        Ok(())
    }
}

/// The weights that each card reads for so many tokens, in a mixture of two experts: a table `t`, and for each of three
/// layers a dense `d` and experts `e`. Rooms are in matrices, of which that has ten.
fn read_on_cards(rooms: &[usize], shares: &[f64], tokens: usize) -> Vec<String> {
    let (g, mut weights) = (Builder::new(), HashMap::new());
    let mut weight = |name: String, shape: &[usize]| {
        let numbers: Vec<f32> =
            (0..shape.iter().product()).map(|at| ((at * 7 + weights.len()) as f32).sin()).collect();
        let data = DType::F32.encode_to_vec(&numbers).into();
        weights.insert(name.clone(), StoredTensor { dtype: DType::F32, shape: shape.into(), data });
        g.weight(&name, DType::F32, shape)
    };
    let first = weight("t".into(), &[4, 4]).gather(g.input("ids", DType::I32, [g.count("tokens", 64)]));
    let last = (0..3).fold(first, |x, layer| {
        let x = x.linear(weight(format!("d{layer}"), &[4, 4]));
        let picks = x.slice(1, 0..2).argmax();
        x.unsqueeze(1).expert_linear(weight(format!("e{layer}"), &[2, 4, 4]), picks).squeeze(1).tanh()
    });
    g.output("y", last);
    let (graph, ids) = (g.finish().unwrap(), Vec::from_iter((0..tokens as i32).map(|at| at % 4)));
    let result = |backend: &dyn Backend| {
        let mut session = Session::new(backend, graph.clone(), &weights).unwrap();
        session.submit(&[tokens], &[Input::I32(&ids)]).unwrap();
        session.output("y").unwrap().to_vec()
    };
    let reads: Vec<Arc<Mutex<Vec<String>>>> = rooms.iter().map(|_| Arc::default()).collect();
    let card =
        |(room, read): (&usize, &Arc<_>)| hooked(Card { room: room * WEIGHT_BYTES, read: Arc::clone(read) });
    let devices = rooms.iter().zip(&reads).map(card).collect();
    assert_eq!(
        result(&Split { devices, shares: shares.into(), host: Box::new(Reference), placement: None }),
        result(&Reference)
    );
    reads.iter().map(|read| read.lock().unwrap().join(" ")).collect()
}

#[test]
fn the_table_leaves_first_then_the_experts_and_then_the_layers() {
    let read = [10, 9, 7, 3, 2, 0].map(|room| read_on_cards(&[room], &[], 1).remove(0));
    assert_eq!(read, ["t d0 e0 d1 e1 d2 e2", "d0 e0 d1 e1 d2 e2", "d0 d1 e1 d2 e2", "d0 d1 d2", "d1 d2", ""]);
}

#[test]
fn the_host_s_matrices_are_streamed_once_each_has_rows_enough() {
    let read = [63, 64].map(|tokens| read_on_cards(&[3], &[], tokens).remove(0));
    assert_eq!(read, ["d0 d1 d2", "d0 e0 d1 e1 d2 e2"]);
}

#[test]
fn an_evicted_table_is_not_streamed_with_the_matrices_after_it() {
    assert_eq!(read_on_cards(&[2], &[], 64), ["d0 e0 d1 e1 d2 e2"]);
}

#[test]
fn cards_share_as_told_or_when_one_is_too_small() {
    assert_eq!(read_on_cards(&[10, 10], &[], 1), ["t d0 e0 d1 e1 d2 e2", ""]);
    assert_eq!(read_on_cards(&[10, 10], &[2.0, 1.0], 1), ["t d0 e0 d1 e1", "d2 e2"]);
    assert_eq!(read_on_cards(&[10, 10], &[0.0, 1.0], 1), ["", "t d0 e0 d1 e1 d2 e2"]);
    assert_eq!(read_on_cards(&[4, 6], &[], 1), ["t d0 e0", "d1 e1 d2 e2"]);
}
