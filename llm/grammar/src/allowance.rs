//! Stops a grammar whose masks take too long, as they would hold up every other answer.
//!
//! llguidance bounds how many steps a mask takes, but in an ambiguous grammar each step grows with the text.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

/// Time is counted in ticks and not by the clock, so that a process which was suspended loses only one.
const TICK: Duration = Duration::from_millis(10);
const TICKS_PER_TOKEN: u32 = 10;
const MAX_TICKS: u32 = 70;
/// The first mask is part of compiling, which holds up no answer.
const FIRST_TICKS: u32 = 200;

type Watch = Box<dyn FnOnce() + Send>;

/// The time that masks may still take.
pub(crate) struct Allowance {
    ticks: u32,
    /// A thread that starts with the first mask, and ends when this is dropped.
    watcher: Option<Sender<Watch>>,
}

impl Clone for Allowance {
    fn clone(&self) -> Self {
        Self { ticks: self.ticks, watcher: None }
    }
}

impl Allowance {
    pub const FULL: Self = Self { ticks: MAX_TICKS, watcher: None };
    pub const FIRST: Self = Self { ticks: FIRST_TICKS, watcher: None };

    /// Adds the share of one token.
    pub fn earn(&mut self) {
        self.ticks = MAX_TICKS.min(self.ticks + TICKS_PER_TOKEN);
    }

    /// Does `work`, and calls `cancel` from another thread if the time runs out.
    pub fn spend<T>(&mut self, work: impl FnOnce() -> T, cancel: impl FnOnce() + Send + 'static) -> T {
        let (ticks, (tick, ticked)) = (self.ticks, channel());
        let (_working, done) = channel::<()>();
        let watch = move || {
            for _ in 0..=ticks {
                if done.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) || tick.send(()).is_err() {
                    return;
                }
            }
            cancel();
        };
        // If no thread can be had, the work goes unwatched.
        let _ = self.watcher.get_or_insert_with(start_watcher).send(Box::new(watch));
        let result = work();
        self.ticks = ticks.saturating_sub(ticked.try_iter().count() as u32);
        result
    }
}

fn start_watcher() -> Sender<Watch> {
    let (sender, watches) = channel::<Watch>();
    let _ = thread::Builder::new().spawn(move || watches.into_iter().for_each(|watch| watch()));
    sender
}
