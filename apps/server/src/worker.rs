//! The thread that runs the model.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use kvern_engine::{Engine, Event, Job, Listener, Scheduler};
use tokio::sync::mpsc::UnboundedSender;

use crate::metrics::Metrics;

pub enum Order {
    /// The jobs of one request, which come together so that they can share their prompt.
    Run(Vec<(Job<'static>, Relay)>),
    Stop,
}

/// Passes one job's events to its request.
///
/// It never waits for a client. What piles up for a slow one is bounded by the context.
pub struct Relay {
    choice: usize,
    events: UnboundedSender<(usize, Event)>,
    metrics: Arc<Metrics>,
    /// When the job came, until its first token.
    waiting_since: Option<Instant>,
}

impl Relay {
    pub fn new(choice: usize, events: UnboundedSender<(usize, Event)>, metrics: Arc<Metrics>) -> Self {
        Self { choice, events, metrics, waiting_since: Some(Instant::now()) }
    }
}

impl Listener for Relay {
    fn hear(&mut self, event: Event) {
        match &event {
            Event::Token { .. } => {
                self.metrics.count_token(self.waiting_since.take().map(|since| since.elapsed()))
            }
            Event::Finished { stats, .. } => self.metrics.count_answer(stats),
            _ => {}
        }
        // A client that has left is noticed before the next step.
        _ = self.events.send((self.choice, event));
    }

    fn has_left(&self) -> bool {
        self.events.is_closed()
    }
}

/// Runs jobs until it is told to stop, and sleeps while there are none.
pub fn work(engine: Engine, orders: &mpsc::Receiver<Order>, metrics: &Metrics) {
    let mut scheduler = Scheduler::new(engine);
    loop {
        metrics.show(scheduler.load());
        let first = scheduler.is_idle().then(|| orders.recv().unwrap_or(Order::Stop));
        for order in first.into_iter().chain(orders.try_iter()) {
            let Order::Run(jobs) = order else { return };
            jobs.into_iter().for_each(|(job, relay)| scheduler.submit(job, relay));
            metrics.show(scheduler.load());
        }
        scheduler.step();
    }
}
