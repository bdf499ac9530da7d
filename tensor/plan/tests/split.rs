//! Graphs that are shared between two back ends.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Builder, Graph, Node, Op, Origin};
use kvern_plan::{Backend, Error, Input, Placement, Program, Reference, Session, Split};
use kvern_quant::DType;

const LAYERS: usize = 8;
const WEIGHT_BYTES: usize = 4 * 4 * 4;

/// The reference, with room for so many bytes of weights and no kernel for sines. It notes the nodes that it is given.
struct Small(usize, Arc<Mutex<Vec<Op>>>);

impl Backend for Small {
    fn name(&self) -> &str {
        "small"
    }

    fn can_run(&self, _: &Graph, node: &Node) -> bool {
        node.op.name() != "sin"
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let own = graph.values().filter(|(_, value)| value.origin == Origin::Weight);
        let bytes = own.map(|(_, value)| value.max_bytes()).sum();
        if bytes > self.0 {
            return Err(Error::Memory { bytes, purpose: "weights".into(), cause: "it is small".into() });
        }
        self.1.lock().unwrap().extend(graph.nodes().iter().map(|node| node.op));
        Reference.load(graph, weights)
    }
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
        devices: vec![Box::new(Small(room, ops.clone()))],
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
