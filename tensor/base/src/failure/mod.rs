//! Internal failures, which are panics: reporting them, and stopping them at a boundary.

#[cfg(unix)]
mod debugger;

use std::any::Any;
use std::backtrace::Backtrace;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use crate::is_switched_on;
use crate::log::{self, Level};

/// How long a failing thread waits for the log to take its report.
const DELIVERY_LIMIT: Duration = Duration::from_secs(3);

/// Replaces the process's panic hook with one that logs the message and a backtrace at [`Level::Error`], or
/// prints them if nothing listens to the log. Nothing in the library calls this.
///
/// `KVERN_NO_BACKTRACE=1` leaves the backtrace out, and `KVERN_BACKTRACE_DEBUGGER=1` asks gdb or lldb for it.
pub fn install_hook() {
    panic::set_hook(Box::new(|panic| deliver(report(panic))));
}

/// Runs `work`, and gives the message of a panic in it. What `work` was changing may be left half done.
///
/// ```
/// let outcome = kvern_base::failure::catch(|| assert!(1 > 2, "{} is too small", 1));
/// assert_eq!(outcome, Err("1 is too small".into()));
/// ```
pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| message(&*payload).to_owned())
}

fn message(payload: &dyn Any) -> &str {
    let formatted = || payload.downcast_ref::<String>().map(String::as_str);
    payload.downcast_ref::<&str>().copied().or_else(formatted).unwrap_or("a panic with no message")
}

fn report(panic: &PanicHookInfo) -> String {
    let thread = thread::current();
    let thread = thread.name().map(|name| format!(" in thread {name}")).unwrap_or_default();
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let headline = format!("internal failure{thread}{place}: {}", message(panic.payload()));
    if ["KVERN_NO_BACKTRACE", "GGML_NO_BACKTRACE"].into_iter().any(is_switched_on) {
        return headline;
    }
    let mut last_line = hint(env::consts::OS);
    if ["KVERN_BACKTRACE_DEBUGGER", "GGML_BACKTRACE_LLDB"].into_iter().any(is_switched_on) {
        #[cfg(unix)]
        if let Some(trace) = debugger::trace() {
            return format!("{headline}\n{}", trace.trim());
        }
        last_line = "Neither gdb nor lldb gave a trace in time, so this is the native one.".into();
    }
    format!("{headline}\n{}\n{last_line}", native_trace())
}

/// This thread's frames, without those of the hook.
fn native_trace() -> String {
    let trace = Backtrace::force_capture().to_string();
    let hook = trace.lines().position(|line| line.contains("rust_begin_unwind")).unwrap_or(0);
    trace.lines().skip(hook).collect::<Vec<_>>().join("\n")
}

fn hint(system: &str) -> String {
    let risk = if system == "macos" { " Attaching one can crash Terminal.app." } else { "" };
    format!("Set KVERN_BACKTRACE_DEBUGGER=1 for a trace of every thread from gdb or lldb.{risk}")
}

/// Logs from another thread. On this one, a callback that panicked would abort the process, and one that needed
/// a lock held by the failing code would wait for ever.
fn deliver(report: String) {
    if !log::is_in_callback() {
        let text = report.clone();
        let (done, wait) = mpsc::channel();
        let messenger = thread::Builder::new().spawn(move || {
            log::insist(Level::Error, &text);
            done.send(())
        });
        if messenger.is_ok() {
            _ = wait.recv_timeout(DELIVERY_LIMIT);
            return;
        }
    }
    log::insist(Level::Error, &report);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_macos_hears_of_the_risk() {
        assert!(hint("macos").contains("Terminal.app") && hint("macos").lines().count() == 1);
        assert!(!hint("linux").contains("Terminal.app"));
    }

    #[test]
    fn any_panic_becomes_a_message() {
        assert_eq!(catch(|| 7), Ok(7));
        assert_eq!(catch::<()>(|| panic!("plain")), Err("plain".into()));
        assert_eq!(catch::<()>(|| panic::panic_any(7)), Err("a panic with no message".into()));
    }
}
