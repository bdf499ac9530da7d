//! A model that is dropped leaves nothing behind. This test has a process to itself, because it measures the process.

#![cfg(target_os = "linux")]

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use kvern_devices::{DeviceChoice, DeviceOptions};
use kvern_models::Model;
use kvern_models::testing::TinyModel;
use kvern_runtime::{Builder, Grammar, Input, Message, Request};

fn status(name: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

fn load_answer_and_drop(path: &Path) {
    let backend = kvern_devices::open(DeviceChoice::Cpu, &DeviceOptions::with_threads(Some(2))).unwrap();
    let runtime = Builder::new(Model::open(path).unwrap().into()).load(&*backend).unwrap();
    let input = Input::chat(vec![Message::user("hi")]);
    let grammar = Some(Grammar::Regex("[a-z]{500}".into()));
    // The answer is still under way when the model goes.
    let mut response = runtime.run(Request { input, grammar, ..Request::default() }).unwrap();
    assert!(response.any(|update| update.stats.generated > 0));
    drop(runtime);
}

#[test]
fn loading_and_dropping_a_model_100_times_leaves_threads_and_memory_level() {
    let folder = tempfile::tempdir().unwrap();
    let path = TinyModel { layers: 1, ..TinyModel::default() }.write_in(folder.path());
    let threads = status("Threads:");
    (0..10).for_each(|_| load_answer_and_drop(&path));
    let warm = status("RssAnon:");
    (0..90).for_each(|_| load_answer_and_drop(&path));

    // If the weights stayed, that would be 90 times their size.
    let (grown, weights) =
        (status("RssAnon:").saturating_sub(warm), path.metadata().unwrap().len() as usize / 1024);
    assert!(grown < 3 * weights, "memory grew by {grown} KiB, with weights of {weights}");
    assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains(path.to_str().unwrap()));
    // The system may list a thread for a moment after it has ended.
    let is_level = |_| {
        thread::sleep(Duration::from_millis(10));
        status("Threads:") == threads
    };
    assert!((0..500).any(is_level), "{} threads, from {threads}", status("Threads:"));
}
