//! Shares the scheduler's time among requests, so that one whose tokens are slow to sample holds up no other.

use std::time::Duration;

/// A token that takes longer than this to sample is slow.
const SLOW: Duration = Duration::from_millis(10);
/// The time that slow jobs get in a step when no others run.
const ALONE: f64 = 0.05;
/// The most seconds that they can save up.
const MAX_CREDIT: f64 = 0.25;

pub(super) fn is_slow(sampling_time: Duration) -> bool {
    sampling_time > SLOW
}

/// The time that one step has spent on the jobs that can be slow. One that was quick so far may take long at any token.
#[derive(Default)]
pub(super) struct SamplingTime {
    total: Duration,
    /// The longest for a job, and the request of that.
    slowest: (Duration, u64),
}

impl SamplingTime {
    pub fn add(&mut self, request: u64, time: Duration) {
        self.total += time;
        self.slowest = self.slowest.max((time, request));
    }

    /// Whether any more such jobs must wait for another step.
    pub fn is_over(&self) -> bool {
        self.total.as_secs_f64() > MAX_CREDIT
    }

    /// The longest time, if it was a job of `request` that took it.
    pub fn slowest_of(&self, request: u64) -> Option<Duration> {
        let (time, slowest) = self.slowest;
        (slowest == request).then_some(time)
    }
}

/// The seconds that slow jobs may spend on sampling. They earn as much as the model runs.
#[derive(Default)]
pub(super) struct Credit(f64);

impl Credit {
    pub fn earn(&mut self, time: Duration) {
        self.0 = MAX_CREDIT.min(self.0 + time.as_secs_f64());
    }

    /// Makes sure that a slow job can run, as nobody else is waiting.
    pub fn forgive(&mut self) {
        self.0 = self.0.max(ALONE);
    }

    /// Whether a job that takes `time` may run. The last to do so goes into debt.
    pub fn spend(&mut self, time: Duration) -> bool {
        let may_run = self.0 > 0.0;
        if may_run {
            self.0 -= time.as_secs_f64();
        }
        may_run
    }
}
