//! Devices, and running graphs by name.

use kvern::ErrorKind::{self, Argument};
use kvern::{Builder, DType, Device, DeviceOptions, Graph, Inputs, Result, Session, Weights};

use crate::assert_refused;

/// Rows of a table, less one input and times another.
fn lookup(dtype: DType) -> Graph {
    let g = Builder::new();
    let rows = g.weight("table", dtype, [3, 2]).gather(g.input("ids", DType::I32, [g.count("rows", 4)]));
    g.output("y", (rows - g.input("shift", DType::F32, [2])) * g.input("scale", DType::F32, [2]));
    g.finish().unwrap()
}

fn table(dtype: DType) -> Weights {
    let mut weights = Weights::new();
    weights.insert("table", [3, 2], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    weights.convert("table", dtype).unwrap();
    weights
}

fn load(graph: Graph, weights: &Weights) -> Result<Session> {
    Session::new(&Device::new()?, graph, weights)
}

fn others() -> Inputs<'static> {
    Inputs::new().values("scale", &[10.0, -1.0]).values("shift", &[1.0, 0.0])
}

#[test]
fn inputs_are_matched_by_name_and_a_refused_run_changes_nothing() {
    let mut session = load(lookup(DType::F32), &table(DType::F32)).unwrap();
    assert_refused(session.output_shape("y"), Argument, "nothing has run yet");
    let good = others().indices("ids", &[2, 0]).count("rows", 2);
    session.run(&good).unwrap();
    for (inputs, expected) in [
        (others().indices("ids", &[0]), "the count rows was not given"),
        (others().count("rows", 1), "the input ids was not given"),
        (good.clone().count("rows", 2), "the count rows was given twice"),
        (good.clone().values("z", &[]), r#"no input z, only ["ids", "shift", "scale"]"#),
        (others().count("rows", 1).indices("ids", &[0, 1]), "ids takes 1 I32, not 2 I32"),
        (others().count("rows", 1).values("ids", &[0.0]), "ids takes 1 I32, not 1 F32"),
        (others().count("rows", 1).indices("ids", &[3]), "ids holds 3"),
        (others().count("rows", 5).indices("ids", &[0; 5]), "above its maximum of 4"),
    ] {
        assert_refused(session.run(&inputs), Argument, expected);
    }
    assert_eq!(session.output("y").unwrap(), [40.0, -6.0, 0.0, -2.0]);
    assert_eq!(session.output_shape("y").unwrap(), [2, 2]);
    assert_refused(session.output("z"), Argument, "no output z");
    assert_refused(session.output_shape("z"), Argument, "no output z");
}

#[test]
fn a_weight_is_widened_but_never_narrowed() {
    let mut session = load(lookup(DType::F32), &table(DType::BF16)).unwrap();
    session.run(&others().indices("ids", &[1]).count("rows", 1)).unwrap();
    assert_eq!(session.output("y").unwrap(), [20.0, -4.0]);
    assert_refused(load(lookup(DType::F16), &table(DType::F32)), Argument, "table is F32 [3, 2], not F16");
    assert_refused(load(lookup(DType::F32), &Weights::new()), Argument, "table is missing");
}

#[test]
fn a_mistake_in_a_graph_names_the_callers_line() {
    let build = || -> Result<Graph> {
        let g = Builder::new();
        g.output("y", g.input("a", DType::F32, [2]) + g.input("b", DType::F32, [3]));
        Ok(g.finish()?)
    };
    assert_refused(build(), ErrorKind::Graph, file!());
}

#[test]
fn each_available_device_starts_and_others_are_refused() {
    let start = |name: &str| Device::with(&DeviceOptions::new().name(name));
    assert!(Device::available().contains(&"cpu".into()));
    for name in Device::available() {
        assert_eq!(start(&name).unwrap().name(), name);
    }
    assert_refused(start("abacus"), Argument, "the devices are auto, cpu");
    assert_refused(Device::with(&DeviceOptions::new().threads(0)), ErrorKind::Device, "threads is 0");
}

#[test]
fn a_session_sees_the_weights_as_they_were_when_it_loaded() {
    let mut weights = table(DType::F16);
    let (old, unchanged) = (load(lookup(DType::F32), &weights).unwrap(), weights.clone());
    weights.insert("table", [3, 2], &[7.0; 6]).unwrap();
    let [changed, shared] = [&weights, &unchanged].map(|weights| load(lookup(DType::F32), weights).unwrap());
    let results = [old, changed, shared].map(|mut session| {
        session.run(&others().indices("ids", &[1]).count("rows", 1)).unwrap();
        session.output("y").unwrap().to_vec()
    });
    assert_eq!(results, [[20.0, -4.0], [60.0, -7.0], [20.0, -4.0]]);
}
