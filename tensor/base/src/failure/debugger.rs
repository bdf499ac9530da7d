//! A backtrace of every thread, from a debugger that attaches to this process.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Mutex;

/// How long each debugger may take.
const LIMIT_SECONDS: u32 = 10;

/// Commands that take a process id last.
const DEBUGGERS: [&[&str]; 2] = [
    &["gdb", "--batch", "--nx", "-ex", "thread apply all backtrace", "-p"],
    &["lldb", "--batch", "--no-lldbinit", "-o", "thread backtrace all", "-o", "detach", "-p"],
];

/// A debugger stops every thread here, so a shell has to keep the time. Afterwards it wakes this process, which a
/// killed debugger may leave stopped, and ends its own process group.
const SUPERVISOR: &str = r#"
    limit=$1; shift
    "$@" >&2 & debugger=$!
    (sleep "$limit"; kill -s KILL $debugger) &
    wait $debugger && echo finished
    kill -s CONT $PPID
    kill -s KILL 0
"#;

/// The trace of the first debugger that gives one.
pub fn trace() -> Option<String> {
    // Only one can attach at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    #[cfg(target_os = "linux")]
    let _permission = Permission::grant();
    DEBUGGERS.into_iter().find_map(ask)
}

fn ask(debugger: &[&str]) -> Option<String> {
    // A pipe would fill up while this process is stopped.
    let mut file = tempfile::tempfile().ok()?;
    let supervisor = Command::new("/bin/sh")
        .args(["-c", SUPERVISOR, "sh", &LIMIT_SECONDS.to_string()])
        .args(debugger)
        .arg(process::id().to_string())
        .env_remove("DEBUGINFOD_URLS")
        .process_group(0)
        .stderr(file.try_clone().ok()?)
        .output()
        .ok()?;
    let mut trace = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut trace)).ok()?;
    let trace = String::from_utf8_lossy(&trace).into_owned();
    // gdb succeeds even when it may not attach, but then it shows no frame.
    (supervisor.stdout == b"finished\n" && trace.contains("#0")).then_some(trace)
}

/// Lets this process's descendants attach to it, which many Linux systems forbid by default.
#[cfg(target_os = "linux")]
struct Permission;

#[cfg(target_os = "linux")]
impl Permission {
    fn grant() -> Option<Self> {
        use rustix::process::{PTracer, getpid, set_ptracer};
        set_ptracer(PTracer::ProcessID(getpid())).ok().map(|()| Self)
    }
}

#[cfg(target_os = "linux")]
impl Drop for Permission {
    fn drop(&mut self) {
        _ = rustix::process::set_ptracer(rustix::process::PTracer::None);
    }
}
