//! What a GPU promises beyond the cases of `kvern check`. `TEST_DEVICE` names one other than the system's own.

mod orders;
mod sharing;

use std::collections::HashMap;
use std::env;
use std::sync::mpsc;

use kvern_base::log;
use kvern_base::testing::in_child;
use kvern_devices::DeviceOptions;
use kvern_files::StoredTensor;
use kvern_graph::{Builder, Slot};
use kvern_plan::{Backend, Error, Input, Session, Shortlist};
use kvern_quant::DType;
use kvern_wgpu::{Adapter, Api};

fn device() -> String {
    env::var("TEST_DEVICE").unwrap_or(if cfg!(target_vendor = "apple") { "metal" } else { "vulkan" }.into())
}

fn open() -> Box<dyn Backend> {
    kvern_devices::open(device().parse().unwrap(), &DeviceOptions::default()).unwrap()
}

fn is_on_lavapipe() -> bool {
    device() == "vulkan" && Adapter::best(Api::Vulkan).unwrap().description().starts_with("llvmpipe")
}

fn print_warnings() {
    log::set_callback(|level, text| _ = (level == log::Level::Warn).then(|| eprintln!("{text}")));
}

fn load(build: impl FnOnce(&Builder)) -> Session {
    load_on(&*open(), build)
}

/// A session that submits whole runs.
fn load_on(gpu: &dyn Backend, build: impl FnOnce(&Builder)) -> Session {
    let g = Builder::new();
    build(&g);
    let mut session = Session::new(gpu, g.finish().unwrap(), &HashMap::new()).unwrap();
    session.diagnostics().check_numbers = false;
    session
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_stray_computed_index_fails_that_run_alone() {
    let mut session = load(|g| {
        let indices = g.input("x", DType::F32, [2]).cast(DType::I32);
        g.output("y", g.constant(&[5.0, 6.0, 7.0]).unsqueeze(1).gather(indices));
    });
    for stray in [3.0, -1.0] {
        let failure = session.submit(&[], &[Input::F32(&[0.0, stray])]).unwrap_err().to_string();
        assert!(failure.contains("gather holds an index outside 0..3"), "{failure}");
        session.submit(&[], &[Input::F32(&[2.0, 0.0])]).unwrap();
        assert_eq!(session.output("y").unwrap(), [7.0, 5.0]);
    }
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn the_numeric_checks_name_the_first_bad_number() {
    let mut session = load(|g| {
        let x = g.input("x", DType::F32, (g.count("rows", 4), 2));
        g.output("y", (x * 1e30).named("large").tanh());
    });
    let x = [Input::F32(&[1.0, 2.0, 3.0, 1e30])];
    session.submit(&[2], &x).unwrap();
    assert_eq!(session.output("y").unwrap(), [1.0; 4]);
    session.diagnostics().check_numbers = true;
    let Err(Error::BadNumber(found)) = session.submit(&[2], &x) else { panic!("no bad number was found") };
    assert_eq!((found.tensor.as_str(), &found.index[..]), ("large", &[1, 1][..]));
}

const SLOTS: usize = 1000;
const CHANNELS: usize = 1024;

/// Each result is its input plus the last one in that slot, which takes 4 KiB.
fn adder(g: &Builder) {
    let (x, slots) = (g.input("x", DType::F32, [1, CHANNELS]), g.input("slots", DType::I32, [1, 2]));
    g.output(
        "y",
        x.causal_conv(g.full([CHANNELS, 2], 1.0), g.variable("history", [SLOTS, 1, CHANNELS]), slots).0,
    );
}

fn add(session: &mut Session, x: f32, slots: [i32; 2]) -> Result<f32, Error> {
    session.submit(&[], &[Input::F32(&[x; CHANNELS]), Input::I32(&slots)])?;
    Ok(session.output("y")?[0])
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn state_keeps_what_it_held_as_it_grows() {
    let session = &mut load(adder);
    for slot in [0, 1, 9, 300] {
        assert_eq!(add(session, slot as f32 + 1.0, [Slot::EMPTY, slot]).unwrap(), slot as f32 + 1.0);
    }
    assert_eq!(
        [0, 9, 300, 700].map(|slot| add(session, 0.5, [slot, Slot::NONE]).unwrap()),
        [1.5, 10.5, 301.5, 0.5]
    );
    let history = session.state("history").unwrap();
    assert_eq!([9, 999].map(|slot| history[slot * CHANNELS]), [10.0, 0.0]);
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_full_device_is_an_error_that_loses_nothing() {
    in_child(&[("KVERN_GPU_MEMORY", "5M")], || {
        let gpu = open();
        let session = &mut load_on(&*gpu, adder);
        add(session, 3.0, [Slot::EMPTY, 100]).unwrap();
        let _neighbour = load_on(&*gpu, |g| g.output("y", g.variable("ballast", [512, 1024]).sum(1)));
        let failure = add(session, 1.0, [100, 999]).unwrap_err().to_string();
        assert!(failure.contains("bytes for history: the device is full"), "{failure}");
        assert_eq!(add(session, 1.0, [100, 0]).unwrap(), 4.0);
    });
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn weights_are_shared_and_state_moves() {
    let gpu = &*open();
    sharing::check_weights(gpu);
    sharing::check_export(gpu);
    sharing::check_bound_pages(gpu);
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_weight_larger_than_the_staging_memory_arrives_whole_or_stays_on_the_host() {
    const ROWS: usize = 1536;
    // The weight takes 6 MiB. With 8, there is room for it but not for the 4 that Metal and Vulkan stage it in.
    for (limit, without) in [("8M", "unified"), ("12M", "unified"), ("8M", "")] {
        let log = in_child(&[("KVERN_GPU_MEMORY", limit), ("KVERN_GPU_WITHOUT", without)], || {
            print_warnings();
            let numbers = Vec::from_iter((0..ROWS * CHANNELS).map(|at| at as f32));
            let data = DType::F32.encode_to_vec(&numbers).into();
            let table = StoredTensor { dtype: DType::F32, shape: vec![ROWS, CHANNELS], data };
            let g = Builder::new();
            g.output("y", g.weight("table", DType::F32, [ROWS, CHANNELS]).slice(1, 0..1) * 1.0);
            let weights = HashMap::from([("table".into(), table)]);
            let mut session = Session::new(&*open(), g.finish().unwrap(), &weights).unwrap();
            session.submit(&[], &[]).unwrap();
            assert!(session.output("y").unwrap().iter().eq(numbers.iter().step_by(CHANNELS)));
        });
        // Only some GPUs have unified memory.
        let is_staged = device() != "cuda" && (without == "unified" || !is_on_lavapipe());
        assert_eq!(log.contains("the weights and room to work"), limit == "8M" && is_staged, "{log}");
    }
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_step_that_cannot_be_tried_runs_on_plain_kernels() {
    let log = in_child(&[], || {
        print_warnings();
        // Made-up inputs, from -1 to 1, lead out of the table.
        let mut session = load(|g| {
            let indices = (g.input("x", DType::F32, [g.count("rows", 16)]) * 100.0).cast(DType::I32);
            g.output("y", g.constant(&[5.0, 6.0, 7.0]).unsqueeze(1).gather(indices));
        });
        session.submit(&[1], &[Input::F32(&[0.025])]).unwrap();
        assert_eq!(session.output("y").unwrap(), [7.0]);
    });
    assert_eq!(log.contains("fused ops, as the tuned ones cannot be checked"), device() == "cuda", "{log}");
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_layer_is_fused_in_any_order() {
    orders::check(&*open(), if device() == "cuda" { 6 } else { 8 });
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_token_of_a_small_step_has_the_bits_that_it_has_alone() {
    for without in ["", "int8,subgroups"] {
        in_child(&[("KVERN_GPU_WITHOUT", without)], || orders::check_small_steps(&*open()));
    }
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_long_loop_runs_to_its_end_or_fails_that_run() {
    const MOST: usize = 100_000;
    let mut session = load(|g| {
        let terms = g.input("x", DType::F32, (g.count("terms", 16 * MOST), 1));
        g.output("y", terms.transpose().matmul(terms));
    });
    let mut sum = |terms: usize| {
        session.submit(&[terms], &[Input::F32(&vec![1.0; terms])])?;
        Ok::<_, Error>(session.output("y")?[0])
    };
    match sum(16 * MOST) {
        Ok(sum) => assert_eq!(sum, (16 * MOST) as f32),
        Err(error) => assert!(is_on_lavapipe() && error.to_string().contains("cut a long loop"), "{error}"),
    }
    assert_eq!(sum(100).unwrap(), 100.0);
}

const TRACED: (&str, &str) = ("KVERN_GRAPH_DEBUG", "1");
const STEPS: &str = "step 0: cos left\nstep 1: sin right (concurrent)\nstep 2: mul y\n";

fn run_two_branches() {
    let mut session = load(|g| {
        let x = g.input("x", DType::F32, [1]);
        g.output("y", x.cos().named("left") * x.sin().named("right"));
    });
    session.submit(&[], &[Input::F32(&[0.5])]).unwrap();
    assert!((session.output("y").unwrap()[0] - 1_f32.sin() / 2.0).abs() < 1e-6);
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn the_trace_names_nodes_and_marks_those_that_share_a_wave() {
    assert_eq!(in_child(&[TRACED], run_two_branches), STEPS);
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn with_a_callback_nothing_reaches_the_terminal() {
    let stderr = in_child(&[TRACED], || {
        let (sender, messages) = mpsc::channel();
        log::set_callback(move |_, text| _ = sender.send(format!("{text}\n")));
        run_two_branches();
        let text: String = messages.try_iter().collect();
        assert!(text.contains(STEPS) && text.contains(&format!("{} runs on", device())), "{text}");
    });
    assert_eq!(stderr, "");
}

#[test]
#[ignore = "needs a GPU, or a stand-in"]
fn a_shortlist_holds_the_highest_of_its_row() {
    const LEN: usize = 20_011;
    let mut session = load(|g| g.output("y", g.input("x", DType::F32, (g.count("rows", 5), LEN)) * 2.0));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut rows = [(); 4].map(|()| Vec::from_iter((0..LEN).map(|_| rng.f32() - 2.0)));
    rows[1][LEN - 1] = f32::NEG_INFINITY;
    rows[2].fill(1.0);
    rows[3][77] = f32::NAN;
    session.submit(&[4], &[Input::F32(&rows.concat())]).unwrap();
    let lists = session.shortlists("y").unwrap().unwrap();
    assert_eq!(Vec::from_iter(lists.iter().map(Shortlist::is_finite)), [true, false, true, false]);
    assert_eq!(lists[2].entries(), None, "too many are tied");
    let mut found: Vec<_> =
        lists[0].entries().unwrap().iter().map(|entry| (entry.value, entry.position)).collect();
    let mut all: Vec<_> = rows[0].iter().map(|x| 2.0 * x).zip(0..).collect();
    [&mut found, &mut all].iter_mut().for_each(|list| list.sort_by(|a, b| b.partial_cmp(a).unwrap()));
    assert!(found.len() >= Shortlist::LEAST);
    assert_eq!(found, all[..found.len()]);
}
