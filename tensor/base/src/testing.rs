//! Tests of what belongs to a whole process: its variables, panic hook, log callback and standard error.

use std::process::{self, Command};
use std::{env, thread};

const CHILD: &str = "KVERN_TEST_CHILD";

/// Runs `scenario` in a new process, and returns what it wrote to standard error. That process has `variables`,
/// and no other of kvern's or ggml's.
///
/// The process runs the calling test again as far as its first call of this function, so all the calls in a test
/// must pass the same scenario.
///
/// # Panics
///
/// If the scenario does.
pub fn in_child(variables: &[(&str, &str)], scenario: impl FnOnce()) -> String {
    // The harness also ends with 0 when it finds no test to run.
    const PASSED: i32 = 42;
    if env::var_os(CHILD).is_some() {
        scenario();
        process::exit(PASSED);
    }
    let mut child = Command::new(env::current_exe().expect("a test has a program"));
    child.arg(thread::current().name().expect("a test's thread has its name"));
    child.args(["--exact", "--include-ignored", "--nocapture"]);
    for (name, _) in env::vars_os() {
        if ["KVERN_", "GGML_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            child.env_remove(name);
        }
    }
    let output = child.envs(variables.iter().copied()).env(CHILD, "1").output().expect("the test starts");
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(PASSED), "the child ended with {}:\n{stderr}", output.status);
    stderr
}
