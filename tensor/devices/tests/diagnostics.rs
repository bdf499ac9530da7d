//! The graph trace, the profile and the Graphviz export, on each back end.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex, mpsc};

use kvern_base::log::{self, Level};
use kvern_base::testing::in_child;
use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_graph::{Builder, Graph};
use kvern_plan::{Backend, Input, Profile, Reference, Session, graphviz};
use kvern_quant::DType;
use serde_json::Value;

const STEPS: &str = "step 0: cos left\nstep 1: sin %2 (concurrent)\nstep 2: mul y\n";
const TRACED: (&str, &str) = ("KVERN_GRAPH_DEBUG", "1");

/// Two independent nodes, of which one reads a view, and their product.
fn graph() -> Graph {
    let g = Builder::new();
    let x = g.input("x", DType::F32, (g.count("rows", 8), 4));
    g.output("y", x.cos().named("left") * x.slice(1, 2..3).sin());
    g.finish().unwrap()
}

fn cpu() -> Box<dyn Backend> {
    kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(2))).unwrap()
}

fn load(backend: &dyn Backend) -> Session {
    Session::new(backend, graph(), &HashMap::new()).unwrap()
}

fn run(session: &mut Session) {
    session.submit(&[3], &[Input::F32(&[0.5; 12])]).unwrap();
}

#[test]
fn the_variable_alone_traces_every_back_end() {
    let scenario = || [&*cpu(), &Reference].into_iter().for_each(|backend| run(&mut load(backend)));
    assert_eq!(in_child(&[TRACED], scenario), STEPS.to_owned() + &STEPS.replace(" (concurrent)", ""));
    assert_eq!(in_child(&[("KVERN_GRAPH_DEBUG", "0")], scenario), "");
    assert_eq!(in_child(&[], scenario), "");
}

#[test]
fn the_second_level_adds_types_shapes_strides_and_sources() {
    let trace = in_child(&[("KVERN_GRAPH_DEBUG", "2")], || run(&mut load(&*cpu())));
    let expected = "\
step 0: cos left
    left: F32 [3, 4] strides [4, 1]
        from x: F32 [3, 4] strides [4, 1]
step 1: sin %2 (concurrent)
    %2: F32 [3, 1] strides [1, 1]
        from x: F32 [3, 1] strides [4, 1] offset 2
step 2: mul y
    y: F32 [3, 4] strides [4, 1]
        from left: F32 [3, 4] strides [4, 1]
        from %2: F32 [3, 4] strides [1, 0]
";
    assert_eq!(trace, expected);
}

#[test]
fn a_callback_gets_the_trace_and_may_run_a_graph_on_the_same_device() {
    let stderr = in_child(&[TRACED], || {
        let (device, (sender, messages)) = (Arc::<dyn Backend>::from(cpu()), mpsc::channel());
        let (mut session, other) = (load(&*device), Mutex::new(load(&*device)));
        log::set_callback(move |level, text| {
            sender.send((level, format!("{text}\n"))).unwrap();
            run(&mut other.lock().unwrap());
            load(&*device);
        });
        run(&mut session);
        let steps: Vec<_> = messages.try_iter().filter(|(level, _)| *level == Level::Info).collect();
        // Each step of the first session is followed by the three of the run that it causes.
        assert_eq!(steps.into_iter().step_by(4).map(|(_, text)| text).collect::<String>(), STEPS);
    });
    assert_eq!(stderr, "");
}

/// The steps in a profile's trace.
fn events(profile: &Profile) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    profile.save(file.path()).unwrap();
    let trace: Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").cloned().collect()
}

#[test]
fn a_profile_has_each_step_of_its_sessions_and_their_time_by_op() {
    let profile = Profile::default();
    assert!(profile.is_empty() && events(&profile).is_empty());
    for backend in [&*cpu(), &Reference] {
        let mut session = load(backend);
        run(&mut session);
        session.diagnostics().profile = Some(profile.clone());
        run(&mut session);
    }
    let events = events(&profile);
    let steps = events.iter().map(|event| format!("{} {}", event["name"], event["args"]["tensors"]));
    assert!(steps.eq([r#""cos" "left""#, r#""sin" "%2""#, r#""mul" "y""#].repeat(2)), "{events:?}");
    let number = |event: &Value, key: &str| event[key].as_f64().unwrap();
    assert!(events.is_sorted_by(|a, b| number(a, "ts") + number(a, "dur") <= number(b, "ts") + 1e-6));

    let table = profile.to_string();
    for (op, steps) in [("cos", "2"), ("sin", "2"), ("mul", "2"), ("all", "6")] {
        let row: Vec<_> = table.lines().find(|row| row.starts_with(op)).unwrap().split_whitespace().collect();
        let own = events.iter().filter(|event| op == "all" || event["name"] == op);
        let milliseconds = own.map(|event| number(event, "dur")).sum::<f64>() / 1e3;
        assert!(row[1] == steps && (row[2].parse::<f64>().unwrap() - milliseconds).abs() < 1e-3, "{table}");
    }
}

#[test]
fn graphviz_shows_values_sources_and_views() {
    let expected = r#"digraph kvern {
  node [shape=box, style=filled];
  v0 [label="input\nx\nF32 [rows, 4]", fillcolor=lightblue];
  v1 [label="cos\nleft\nF32 [rows, 4]", fillcolor=white];
  v2 [label="sin\n%2\nF32 [rows, 1]", fillcolor=white];
  v3 [label="mul\ny\nF32 [rows, 4]\noutput y", fillcolor=palegreen];
  v0 -> v1;
  v0 -> v2 [label="[rows, 1]"];
  v1 -> v3;
  v2 -> v3 [label="[rows, 4]"];
}
"#;
    assert_eq!(graphviz(&graph()), expected);

    let g = Builder::new();
    g.output("y", g.input("a \"b\"\\", DType::F32, [1]).cos());
    assert!(graphviz(&g.finish().unwrap()).contains(r#"[label="input\na \"b\"\\\nF32 [1]", "#));
}
