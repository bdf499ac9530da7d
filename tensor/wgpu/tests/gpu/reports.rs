//! The trace, the log and the choice of a device.

use std::sync::mpsc;

use kvern_base::log;
use kvern_base::testing::in_child;
use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_plan::Input;
use kvern_quant::DType;
use kvern_wgpu::{Adapter, Api};

use crate::load;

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
#[ignore = "needs a Metal or Vulkan adapter"]
fn the_trace_names_nodes_and_marks_those_that_share_a_wave() {
    assert_eq!(in_child(&[TRACED], run_two_branches), STEPS);
    assert_eq!(in_child(&[], run_two_branches), "");
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn with_a_callback_nothing_reaches_the_terminal() {
    let stderr = in_child(&[TRACED], || {
        let (sender, messages) = mpsc::channel();
        log::set_callback(move |_, text| _ = sender.send(format!("{text}\n")));
        run_two_branches();
        let text: String = messages.try_iter().collect();
        assert!(
            text.contains(STEPS) && text.contains(&Adapter::best(Api::NATIVE).unwrap().description()),
            "{text}"
        );
    });
    assert_eq!(stderr, "");
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn auto_takes_only_hardware_and_a_name_takes_any_adapter() {
    let open = |choice| kvern_devices::open(choice, &DeviceOptions::default()).unwrap().name().to_owned();
    let (name, is_hardware) = (Api::NATIVE.name(), Adapter::best(Api::NATIVE).unwrap().is_hardware());
    assert_eq!(open(DeviceChoice::Auto), if is_hardware { name } else { "cpu" });
    assert_eq!(open(name.parse().unwrap()), name);
}

#[test]
#[ignore = "needs a Metal or Vulkan adapter"]
fn the_self_check_passes() {
    let cpu = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::default()).unwrap();
    kvern_devices::conformance::self_check(&crate::gpu(), &*cpu).unwrap();
}
