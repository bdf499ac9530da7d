//! What the server has done, for Prometheus.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use axum::http::StatusCode;
use kvern_runtime::{Event, Load, Stats, Update};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub struct Metrics {
    registry: Registry,
    responses: Family<[(&'static str, u16); 1], Counter>,
    prompt_tokens: Counter,
    cached_tokens: Counter,
    predicted_tokens: Counter,
    drafted_tokens: Counter,
    accepted_tokens: Counter,
    prompt_seconds: Counter<f64, AtomicU64>,
    predicted_seconds: Counter<f64, AtomicU64>,
    preemptions: Counter,
    /// Those of the models that have been unloaded.
    past_preemptions: AtomicU64,
    loads: Counter,
    loaded: Gauge,
    claimed_bytes: Gauge,
    first_token: Histogram,
    running: Gauge,
    waiting: Gauge,
    pages: Family<[(&'static str, &'static str); 1], Gauge>,
    state_bytes: Gauge,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("kvern");
        let first_token = Histogram::new(exponential_buckets(0.01, 2.0, 16));
        let help = "Time from a job's arrival to its first token";
        registry.register("time_to_first_token_seconds", help, first_token.clone());
        let all = &mut registry;
        Self {
            responses: add(all, "responses", "Responses by HTTP status"),
            prompt_tokens: add(all, "prompt_tokens", "Tokens of prompts that were computed"),
            cached_tokens: add(all, "prompt_tokens_cached", "Tokens of prompts that came from the cache"),
            predicted_tokens: add(all, "tokens_predicted", "Tokens generated"),
            drafted_tokens: add(all, "tokens_drafted", "Tokens drafted"),
            accepted_tokens: add(all, "tokens_accepted", "Drafted tokens that proved right"),
            prompt_seconds: add(all, "prompt_seconds", "Time that answers spent on their prompts"),
            predicted_seconds: add(all, "tokens_predicted_seconds", "Time that answers spent generating"),
            preemptions: add(all, "preemptions", "Answers that gave up their pages and queued again"),
            running: add(all, "requests_processing", "Answers under way"),
            waiting: add(all, "requests_deferred", "Answers in the queue"),
            pages: add(all, "kv_pages", "Pages of the KV pool by state"),
            state_bytes: add(all, "state_bytes", "Memory in windows, recurrent state and their checkpoints"),
            loads: add(all, "model_loads", "Models that have been loaded"),
            loaded: add(all, "models_loaded", "Models that are loaded"),
            claimed_bytes: add(all, "model_bytes", "The most memory that those take, with full caches"),
            first_token,
            past_preemptions: AtomicU64::new(0),
            registry,
        }
    }

    pub fn count_response(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }

    pub fn count_load(&self) {
        self.loads.inc();
    }

    pub fn count_unload(&self, last: Load) {
        self.past_preemptions.fetch_add(last.preemptions, Ordering::Relaxed);
    }

    /// Counts an update of a request that came at `arrived`.
    pub fn count(&self, Update { stats, events, .. }: &Update, arrived: Instant) {
        match events.first() {
            Some(Event::Token { .. }) => {
                self.predicted_tokens.inc();
                if stats.generated == 1 {
                    self.first_token.observe(arrived.elapsed().as_secs_f64());
                }
            }
            Some(Event::Finished { .. } | Event::Pooled(_)) => self.count_result(stats),
            _ => {}
        }
    }

    fn count_result(&self, stats: &Stats) {
        self.prompt_tokens.inc_by(stats.prompt.tokens as u64);
        self.prompt_seconds.inc_by(stats.prompt.time.as_secs_f64());
        self.cached_tokens.inc_by(stats.cached as u64);
        self.drafted_tokens.inc_by(stats.drafted as u64);
        self.accepted_tokens.inc_by(stats.accepted as u64);
        self.predicted_seconds.inc_by(stats.decoding.time.as_secs_f64());
    }

    /// `models` has the load of each model that is loaded, and the memory that it claims.
    pub fn text(&self, models: &[(Load, u64)]) -> String {
        let sum = |count: fn(&Load) -> usize| models.iter().map(|(load, _)| count(load) as i64).sum();
        let pages = |state| self.pages.get_or_create_owned(&[("state", state)]);
        pages("used").set(sum(|load| load.pages.used));
        pages("cached").set(sum(|load| load.pages.cached));
        pages("free").set(sum(|load| load.pages.free));
        self.state_bytes.set(sum(|load| load.state_bytes));
        self.running.set(sum(|load| load.running));
        self.waiting.set(sum(|load| load.waiting));
        self.loaded.set(models.len() as i64);
        self.claimed_bytes.set(models.iter().map(|&(_, bytes)| bytes as i64).sum());
        let preemptions: u64 = models.iter().map(|(load, _)| load.preemptions).sum();
        self.preemptions
            .inner()
            .store(self.past_preemptions.load(Ordering::Relaxed) + preemptions, Ordering::Relaxed);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a string takes any text");
        text
    }
}
