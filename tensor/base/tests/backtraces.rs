//! Each form of the failure report, in a process of its own. CI runs these in the release profile too.

#![cfg(unix)]

use std::os::unix::fs::symlink;
use std::sync::{Mutex, mpsc};
use std::{fs, hint, thread};

use kvern_base::log::{self, Level};
use kvern_base::testing::in_child;
use kvern_base::{failure, is_switched_on};
use tempfile::TempDir;

const HINT: &str = "Set KVERN_BACKTRACE_DEBUGGER=1";
const DEBUGGER: (&str, &str) = ("KVERN_BACKTRACE_DEBUGGER", "1");

#[inline(never)]
fn grind_a_stone() {
    assert!(hint::black_box(false), "a stone in the mill");
}

fn fail() {
    assert_eq!(failure::catch(grind_a_stone), Err("a stone in the mill".into()));
}

/// Fails under the hook. On Linux, also checks that a process is started only if the test expects one.
fn fail_with_hook() {
    failure::install_hook();
    fail();
    if cfg!(target_os = "linux") {
        let stat = fs::read_to_string("/proc/self/stat").unwrap();
        let faults_of_children = stat.rsplit(") ").next().unwrap().split(' ').nth(8).unwrap();
        assert_eq!(faults_of_children != "0", is_switched_on("EXPECTS_PROCESS"));
    }
}

#[track_caller]
fn assert_native(report: &str, last_line: &str) {
    let mut lines = report.lines();
    let headline = lines.next().unwrap();
    assert!(headline.starts_with("internal failure in thread "), "{report}");
    assert!(headline.contains("backtraces.rs:") && headline.ends_with(": a stone in the mill"), "{report}");
    assert!(lines.next_back().unwrap().starts_with(last_line), "{report}");
    assert!(lines.any(|line| line.contains("grind_a_stone")), "{report}");
}

/// A `PATH` on which gdb and lldb are mocks that note each call.
struct Debuggers(TempDir);

impl Debuggers {
    const WORKS: &str = r#"echo "  #0 from ${0##*/}""#;

    fn new(scripts: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, script) in scripts {
            // A link, since a program that was just written is busy while another test's child holds it open.
            symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mock_debugger"), folder.path().join(name))
                .unwrap();
            fs::write(folder.path().join(format!("{name}.sh")), script).unwrap();
        }
        if scripts.iter().all(|(name, _)| *name != "sleep") {
            symlink("/bin/sleep", folder.path().join("sleep")).unwrap();
        }
        Self(folder)
    }

    fn working() -> Self {
        Self::new(&[("gdb", Self::WORKS), ("lldb", Self::WORKS)])
    }

    /// The report, and the debuggers that were called for it.
    fn report(self, variables: &[(&str, &str)]) -> (String, String) {
        let path = [("PATH", self.0.path().to_str().unwrap())];
        let report = in_child(&[&path, variables].concat(), fail_with_hook);
        (report, fs::read_to_string(self.0.path().join("calls")).unwrap_or_default())
    }

    fn report_on_request(self, request: (&str, &str)) -> (String, String) {
        self.report(&[request, ("EXPECTS_PROCESS", "1")])
    }
}

#[test]
fn the_default_is_a_native_trace_that_starts_no_process() {
    let off = [("KVERN_BACKTRACE_DEBUGGER", "0"), ("GGML_NO_BACKTRACE", ""), ("RUST_BACKTRACE", "0")];
    for variables in [&[][..], &off] {
        let (report, calls) = Debuggers::working().report(variables);
        assert_native(&report, HINT);
        assert_eq!(report.contains("Terminal.app"), cfg!(target_os = "macos"));
        assert_eq!(calls, "");
    }
}

#[test]
fn the_message_alone_can_be_asked_for_and_wins() {
    for variable in ["KVERN_NO_BACKTRACE", "GGML_NO_BACKTRACE"] {
        let (report, calls) = Debuggers::working().report(&[(variable, "1"), DEBUGGER]);
        assert!(report.lines().count() == 1 && report.ends_with(": a stone in the mill\n"), "{report}");
        assert_eq!(calls, "");
    }
}

#[test]
fn a_debugger_can_be_asked_for() {
    for request in [DEBUGGER, ("GGML_BACKTRACE_LLDB", "1")] {
        let (report, calls) = Debuggers::working().report_on_request(request);
        assert!(report.ends_with(": a stone in the mill\n#0 from gdb\n"), "{report}");
        assert_eq!(calls, "gdb\n");
    }
    let (report, _) = Debuggers::new(&[("lldb", Debuggers::WORKS)]).report_on_request(DEBUGGER);
    assert!(report.ends_with("\n#0 from lldb\n"), "{report}");
}

#[test]
fn the_native_trace_stands_in_for_debuggers_that_fail_or_are_missing() {
    let failing = [("gdb", "echo '#0 half a trace'; exit 1"), ("lldb", "echo 'may not attach'")];
    for (scripts, expected) in [(&failing[..], "gdb\nlldb\n"), (&[], "")] {
        let (report, calls) = Debuggers::new(scripts).report_on_request(DEBUGGER);
        assert_native(&report, "Neither gdb nor lldb");
        assert_eq!(calls, expected);
    }
}

#[test]
fn a_debugger_that_stops_the_process_and_hangs_runs_out_of_time() {
    let hangs = r#"kill -s STOP $target; : > "${0%/*}/stopped"; exec /bin/sleep 3600"#;
    // The ten seconds pass as soon as the process has stopped.
    let clock =
        r#"echo "for $1" >> "${0%/*}/calls"; until [ -e "${0%/*}/stopped" ]; do /bin/sleep 0.1; done"#;
    let (report, calls) = Debuggers::new(&[("gdb", hangs), ("sleep", clock)]).report_on_request(DEBUGGER);
    assert_native(&report, "Neither gdb nor lldb");
    assert!(calls.matches("gdb\n").count() == 1 && calls.contains("for 10\n"), "{calls}");
}

#[test]
#[ignore = "needs gdb"]
fn gdb_shows_every_thread() {
    let report = in_child(&[DEBUGGER, ("EXPECTS_PROCESS", "1")], fail_with_hook);
    assert!(["Thread 1 ", "Thread 2 ", "grind_a_stone"].iter().all(|text| report.contains(text)), "{report}");
}

#[test]
fn no_hook_is_installed_unasked() {
    let report = in_child(&[], || {
        log::set_callback(|_, _| ());
        fail();
    });
    assert!(report.contains("panicked at") && !report.contains(HINT), "{report}");
}

#[test]
fn with_a_callback_the_report_of_any_thread_goes_only_there() {
    let stderr = in_child(&[], || {
        let (sender, reports) = mpsc::channel();
        log::set_callback(move |level, text| sender.send((level, text.to_owned())).unwrap());
        failure::install_hook();
        thread::Builder::new().name("miller".into()).spawn(fail).unwrap().join().unwrap();
        let (level, report) = reports.recv().unwrap();
        assert_native(&report, HINT);
        assert!(level == Level::Error && report.contains("thread miller"));
    });
    assert_eq!(stderr, "");
}

#[test]
fn a_callback_that_panics_on_the_report_does_not_abort() {
    let stderr = in_child(&[], || {
        log::set_callback(|_, _| panic!("a broken callback"));
        fail_with_hook();
    });
    assert!(stderr.contains("a stone in the mill"), "{stderr}");
}

#[test]
fn a_callback_may_need_a_lock_that_the_failing_code_holds() {
    static LOCK: Mutex<()> = Mutex::new(());
    in_child(&[], || {
        let (sender, reports) = mpsc::channel();
        log::set_callback(move |_, text| _ = LOCK.lock().map(|_held| sender.send(text.to_owned())));
        let held = LOCK.lock();
        fail_with_hook();
        drop(held);
        assert_native(&reports.recv().unwrap(), HINT);
    });
}
