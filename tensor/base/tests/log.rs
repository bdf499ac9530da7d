//! The log callback. It belongs to the whole process, so each test runs in one of its own.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{io, thread};

use kvern_base::log::{self, Level};
use kvern_base::testing::in_child;

/// Sets a callback that keeps each message and then calls `react`.
fn listen(react: impl Fn(&str) + Send + Sync + 'static) -> Receiver<String> {
    let (sender, messages) = mpsc::channel();
    log::set_callback(move |level, text| {
        _ = sender.send(format!("{level:?} {text}"));
        react(text);
    });
    messages
}

fn heard(messages: &Receiver<String>) -> Vec<String> {
    messages.try_iter().collect()
}

fn subscribe(level: tracing::Level) {
    tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_max_level(level)
        .with_writer(io::stderr)
        .init();
}

#[test]
fn a_callback_gets_every_level_and_nothing_else_does() {
    let stderr = in_child(&[], || {
        subscribe(tracing::Level::TRACE);
        let messages = listen(|_| ());
        log::error!("{}", 1);
        log::warn!("2");
        log::info!("3");
        log::debug!("4");
        log::insist(Level::Info, "5");
        assert_eq!(heard(&messages), ["Error 1", "Warn 2", "Info 3", "Debug 4", "Info 5"]);
    });
    assert_eq!(stderr, "");
}

#[test]
fn with_no_callback_messages_go_to_tracing() {
    let stderr = in_child(&[], || {
        subscribe(tracing::Level::WARN);
        listen(|_| ());
        log::clear_callback();
        log::warn!("heard");
        log::info!("filtered out");
        log::insist(Level::Error, "heard once");
        log::insist(Level::Info, "asked for");
    });
    assert_eq!(stderr, " WARN kvern: heard\nERROR kvern: heard once\nasked for\n");
}

#[test]
fn with_no_listener_only_what_was_asked_for_is_printed() {
    let stderr = in_child(&[], || {
        log::error!("unheard");
        log::insist(Level::Info, "asked for");
    });
    assert_eq!(stderr, "asked for\n");
}

#[test]
fn a_callback_is_replaced_while_threads_log_and_never_runs_afterwards() {
    const THREADS: usize = 3;
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let stderr = in_child(&[], || {
        let install = || {
            let is_freed = Arc::new(AtomicBool::new(false));
            let user_data = is_freed.clone();
            log::set_callback(move |_, _| {
                CALLS.fetch_add(1, SeqCst);
                thread::sleep(Duration::from_micros(200));
                assert!(!user_data.load(SeqCst), "used after it was freed");
            });
            is_freed
        };
        let mut old = install();
        let threads = [(); THREADS].map(|()| thread::spawn(|| (0..300).for_each(|_| log::debug!("busy"))));
        while !threads.iter().all(|thread| thread.is_finished()) {
            let new = install();
            old.store(true, SeqCst);
            old = new;
        }
        assert_eq!(CALLS.load(SeqCst), THREADS * 300);
    });
    assert_eq!(stderr, "");
}

#[test]
fn a_callback_may_log_while_it_holds_its_own_lock() {
    in_child(&[], || {
        let own = Mutex::new(());
        let messages = listen(move |text| {
            let _held = own.try_lock().unwrap();
            log::debug!("after {text}");
        });
        log::warn!("a");
        log::warn!("b");
        assert_eq!(heard(&messages), ["Warn a", "Debug after a", "Warn b", "Debug after b"]);
    });
}

#[test]
fn callbacks_on_two_threads_may_replace_themselves_at_once() {
    in_child(&[], || {
        let (meeting, (sender, later)) = (Barrier::new(2), mpsc::channel());
        let first = listen(move |_| {
            meeting.wait();
            let sender = sender.clone();
            log::set_callback(move |_, text| sender.send(text.to_owned()).unwrap());
        });
        thread::scope(|scope| {
            scope.spawn(|| log::info!("first"));
            log::info!("first");
        });
        log::info!("later");
        assert_eq!((heard(&first).len(), heard(&later)), (2, vec!["later".into()]));
    });
}

#[test]
fn a_callback_that_panics_loses_no_message_and_stops_no_work() {
    let stderr = in_child(&[], || {
        let messages = listen(|text| assert_ne!(text, "too much"));
        log::info!("too much");
        log::info!("fine");
        assert_eq!(heard(&messages), ["Info too much", "Info fine"]);
    });
    assert!(stderr.contains("panicked") && stderr.ends_with("\ntoo much\n"), "{stderr}");
}
