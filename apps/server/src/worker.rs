//! The thread that runs the model.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use kvern_engine::{Embedder, Engine, Event, Job, Listener, Load, Passage, Recipe, Scheduler, Timing};
use tokio::sync::mpsc::UnboundedSender;

use crate::metrics::Metrics;
use crate::passages::Ticket;

pub enum Order {
    /// The jobs of one request, which come together so that they can share their prompt, and their scope in the cache.
    Run(Vec<(Job<'static>, Relay)>, [u8; 32]),
    /// The passages of one request.
    Embed(Vec<(Passage, Ticket)>),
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

/// A loaded model, and the one kind of work that a server does with it.
pub struct Worker(Work);

enum Work {
    Generating(Scheduler<'static, Relay>),
    Embedding(Embedder<'static, Ticket>),
}

impl Worker {
    /// One that generates text.
    pub fn generating(engine: Engine) -> Self {
        Self(Work::Generating(Scheduler::new(engine)))
    }

    /// One that embeds or ranks.
    pub fn embedding(embedder: Embedder<'static, Ticket>) -> Self {
        Self(Work::Embedding(embedder))
    }

    pub(crate) fn engine(&self) -> &Engine {
        match &self.0 {
            Work::Generating(scheduler) => scheduler.engine(),
            Work::Embedding(embedder) => embedder.engine(),
        }
    }

    pub(crate) fn recipe(&self) -> Option<Recipe<'static>> {
        let Work::Embedding(embedder) = &self.0 else { return None };
        Some(embedder.recipe())
    }

    /// Works until it is told to stop, and sleeps while there is nothing to do.
    pub(crate) fn work(mut self, orders: &mpsc::Receiver<Order>, metrics: &Metrics) {
        loop {
            let load = self.load();
            metrics.show(load);
            let first = (load.running + load.waiting == 0).then(|| orders.recv().unwrap_or(Order::Stop));
            for order in first.into_iter().chain(orders.try_iter()) {
                match (order, &mut self.0) {
                    (Order::Stop, _) => return,
                    (Order::Run(jobs, scope), Work::Generating(scheduler)) => {
                        scheduler.submit_request(jobs, scope);
                    }
                    (Order::Embed(passages), Work::Embedding(embedder)) => {
                        passages.into_iter().for_each(|(passage, ticket)| embedder.submit(passage, ticket));
                    }
                    _ => unreachable!("the routes refuse the other kind of work"),
                }
                metrics.show(self.load());
            }
            match &mut self.0 {
                Work::Generating(scheduler) => scheduler.step(),
                Work::Embedding(embedder) => embed(embedder, metrics),
            }
        }
    }

    fn load(&self) -> Load {
        match &self.0 {
            Work::Generating(scheduler) => scheduler.load(),
            Work::Embedding(embedder) => embedder.load(),
        }
    }
}

fn embed(embedder: &mut Embedder<Ticket>, metrics: &Metrics) {
    embedder.retain(|ticket| !ticket.results.is_closed());
    let started = Instant::now();
    let results = embedder.step();
    let tokens = results.iter().map(|(ticket, _)| ticket.tokens).sum();
    metrics.count_reading(Timing { tokens, time: started.elapsed() });
    results.into_iter().for_each(|(ticket, result)| _ = ticket.results.send(result));
}
