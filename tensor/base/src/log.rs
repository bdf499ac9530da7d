//! The one way out for messages: the program's callback, or `tracing` while there is none.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, mem, thread};

use crate::failure;
pub use crate::{log_debug as debug, log_error as error, log_info as info, log_warn as warn};

/// How much a message matters. Levels are ordered from the gravest to the most talkative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Level {
    /// Something failed.
    Error,
    /// The work goes on, but perhaps not as was meant.
    Warn,
    /// Progress, and output that was asked for, such as the graph trace.
    Info,
    /// Details that help to find a fault.
    Debug,
}

type Callback = dyn Fn(Level, &str) + Send + Sync;

struct Callbacks {
    current: Option<Arc<Callback>>,
    /// Those that were replaced, and that some thread may still be running.
    retired: Vec<Weak<Callback>>,
}

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
    /// What this thread has logged from inside the callback.
    static DEFERRED: RefCell<Vec<(Level, String)>> = const { RefCell::new(Vec::new()) };
}

/// Sends every message of the process to `callback`, and no longer to `tracing`.
///
/// The callback may run on several threads at once, and may call kvern. It is never re-entered on one thread:
/// the messages that it causes are delivered once it returns, and those that they cause in turn are dropped. If
/// it panics, its message goes to standard error and the work goes on.
///
/// When this function returns, no earlier callback is running or will run again, so do not hold a lock that one
/// needs. From inside a callback it cannot wait for that, and returns at once.
pub fn set_callback(callback: impl Fn(Level, &str) + Send + Sync + 'static) {
    replace(Some(Arc::new(callback)));
}

/// Sends messages to `tracing` again. It waits for earlier callbacks as [`set_callback`] does.
pub fn clear_callback() {
    replace(None);
}

/// Whether a callback takes the messages.
pub fn has_callback() -> bool {
    callbacks().current.is_some()
}

fn replace(new: Option<Arc<Callback>>) {
    let mut callbacks = callbacks();
    let old = mem::replace(&mut callbacks.current, new);
    callbacks.retired.retain(|callback| callback.strong_count() > 0);
    callbacks.retired.extend(old.as_ref().map(Arc::downgrade));
    let retired = callbacks.retired.clone();
    // In this order, since what the old callback owns may log as it is dropped.
    drop((callbacks, old));
    while !is_in_callback() && retired.iter().any(|callback| callback.upgrade().is_some()) {
        thread::sleep(Duration::from_micros(100));
    }
}

fn callbacks() -> MutexGuard<'static, Callbacks> {
    static CALLBACKS: Mutex<Callbacks> = Mutex::new(Callbacks { current: None, retired: Vec::new() });
    CALLBACKS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn is_in_callback() -> bool {
    IS_IN_CALLBACK.get()
}

/// Logs a message, which is lost if nothing listens. The macros call this.
pub fn write(level: Level, message: fmt::Arguments) {
    offer(level, message);
}

/// Logs a message that the user has asked for. It goes to standard error if nothing listens.
pub fn insist(level: Level, text: &str) {
    if !offer(level, format_args!("{text}")) {
        to_terminal(text);
    }
}

/// Returns whether anything listened.
fn offer(level: Level, message: fmt::Arguments) -> bool {
    if is_in_callback() {
        let deferred = (level, message.to_string());
        return DEFERRED.try_with(|queue| queue.borrow_mut().push(deferred)).is_ok();
    }
    let was_heard = deliver(level, message);
    let take_deferred = || DEFERRED.try_with(RefCell::take).unwrap_or_default();
    for (level, text) in take_deferred() {
        deliver(level, format_args!("{text}"));
    }
    // A callback that logs whenever it is called would otherwise never be done.
    take_deferred();
    was_heard
}

fn deliver(level: Level, message: fmt::Arguments) -> bool {
    let Some(callback) = callbacks().current.clone() else {
        return to_tracing(level, message);
    };
    let text = message.to_string();
    IS_IN_CALLBACK.set(true);
    if failure::catch(|| callback(level, &text)).is_err() {
        to_terminal(&text);
    }
    IS_IN_CALLBACK.set(false);
    true
}

fn to_tracing(level: Level, message: fmt::Arguments) -> bool {
    // An event's level must be a constant.
    macro_rules! event {
        ($level:ident) => {{
            tracing::event!(target: "kvern", tracing::Level::$level, "{message}");
            tracing::event_enabled!(target: "kvern", tracing::Level::$level)
        }};
    }
    match level {
        Level::Error => event!(ERROR),
        Level::Warn => event!(WARN),
        Level::Info => event!(INFO),
        Level::Debug => event!(DEBUG),
    }
}

fn to_terminal(text: &str) {
    // There is nowhere left to report that this failed.
    _ = writeln!(io::stderr(), "{text}");
}

/// Logs at [`Level::Error`], with the arguments of [`format!`].
#[macro_export]
macro_rules! log_error {
    ($($message:tt)+) => { $crate::log::write($crate::log::Level::Error, format_args!($($message)+)) };
}

/// Logs at [`Level::Warn`], with the arguments of [`format!`].
#[macro_export]
macro_rules! log_warn {
    ($($message:tt)+) => { $crate::log::write($crate::log::Level::Warn, format_args!($($message)+)) };
}

/// Logs at [`Level::Info`], with the arguments of [`format!`].
#[macro_export]
macro_rules! log_info {
    ($($message:tt)+) => { $crate::log::write($crate::log::Level::Info, format_args!($($message)+)) };
}

/// Logs at [`Level::Debug`], with the arguments of [`format!`].
#[macro_export]
macro_rules! log_debug {
    ($($message:tt)+) => { $crate::log::write($crate::log::Level::Debug, format_args!($($message)+)) };
}
