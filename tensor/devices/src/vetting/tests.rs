use std::thread;
use std::time::Duration;

use kvern_base::testing::in_child;
use kvern_plan::Reference;
use kvern_plan::testing::{Hooked, Hooks};

use super::*;
use crate::conformance::cases;

/// Runs a test in a process whose cache is empty, and returns what it logged.
fn with_new_cache(test: impl FnOnce()) -> String {
    let folder = tempfile::tempdir().unwrap();
    in_child(&[("XDG_CACHE_HOME", folder.path().to_str().unwrap())], test)
}

/// The reference, but with results of zero if a graph has a weight of this type. It cannot load a sine.
struct Flawed(DType);

/// It computes nothing, and takes this long.
struct Idle(Duration);

impl Hooks for Flawed {
    fn load(&self, graph: &Graph) -> Result<(), Error> {
        let has_sine = graph.nodes().iter().any(|node| node.op.name() == "sin");
        if has_sine { Err(Error::Device("a pipeline failed".into())) } else { Ok(()) }
    }

    fn read(&self, graph: &Graph, elements: &mut [f32]) {
        if graph.weights().any(|weight| weight.dtype == self.0) {
            elements.fill(0.0);
        }
    }
}

impl Hooks for Idle {
    fn computes(&self) -> bool {
        false
    }

    fn submit(&self, _: &Graph, _: &[Input]) -> Result<(), Error> {
        thread::sleep(self.0);
        Ok(())
    }
}

fn hooked<H: Hooks>(hooks: H) -> Hooked<H> {
    Hooked::new(Box::new(Reference), hooks)
}

#[test]
fn every_case_that_is_asked_for_exists() {
    let all = cases();
    let graphs = all.iter().map(|case| case.graph().unwrap());
    let wanted: BTreeSet<_> = graphs
        .flat_map(|graph| Vec::from_iter(graph.nodes().iter().flat_map(|node| cases_for(&graph, node))))
        .collect();
    assert!(wanted.len() > 100);
    for name in wanted.iter().map(String::as_str).chain(BASIC) {
        assert!(all.iter().any(|case| case.name() == name), "{name}");
    }
}

#[test]
fn the_cpu_takes_a_graph_whose_own_kernels_fail() {
    let log = with_new_cache(|| {
        log::set_callback(|level, text| _ = (level == log::Level::Warn).then(|| eprintln!("{text}")));
        let devices: Vec<Box<dyn Backend>> = vec![Box::new(hooked(Flawed(DType::Q6_K)))];
        check_basics("flawed", &*devices[0], &Reference).unwrap();
        let split = Split { devices, shares: Vec::new(), host: Box::new(Reference), placement: None };
        let vetted = Vetted { split, identity: "flawed".into() };
        for name in ["linear Q4_K, 3×1280×16", "expert_linear Q6_K, 29 rows", "sin"] {
            let case = cases().into_iter().find(|case| case.name() == name).unwrap();
            assert!(case.check(&vetted).unwrap().passed(), "{name}");
        }
    });
    let warnings: Vec<_> =
        log.lines().map(|line| line.split_once("using the CPU, and not hooked: ").unwrap().1).collect();
    assert_eq!(
        warnings,
        ["its result for \"expert_linear Q6_K, 1 rows\" is off by 1.0e0", "a pipeline failed"]
    );
}

#[test]
fn a_verdict_is_kept_for_its_own_driver() {
    with_new_cache(|| {
        assert!(check_basics("old", &hooked(Flawed(DType::Q8_0)), &Reference).is_err());
        assert!(check_basics("old", &Reference, &Reference).is_err());
        check_basics("new", &Reference, &Reference).unwrap();

        let [quick, slow] = [0, 100].map(|milliseconds| hooked(Idle(Duration::from_millis(milliseconds))));
        check_speed("quick", 1, &quick, &slow).unwrap();
        let objection = check_speed("slow", 1, &slow, &quick).unwrap_err().to_string();
        assert!(objection.contains("times as long as the CPU"), "{objection}");
        assert!(check_speed("slow", 1, &quick, &slow).is_err());
    });
}

#[test]
#[cfg(feature = "gpu")]
fn the_trial_of_matrices_reaches_each_of_their_kernels() {
    let matrices = Some(kvern_wgpu::Matrices { side: 16, lanes: 32, loads_vectors: true });
    let features = kvern_wgpu::Features { subgroups: true, matrices, ..Default::default() };
    let tried = cases().into_iter().filter(|case| MATRICES.contains(&case.name()));
    let text = String::from_iter(
        tried.flat_map(|case| kvern_wgpu::shaders(&case.graph().unwrap(), features).unwrap()),
    );
    for size in ["HEIGHT = 64u", "HEIGHT = 128u", "RUN = 64u"] {
        assert!(text.contains(size), "{size}");
    }
}
