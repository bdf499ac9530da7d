//! The routes without a network, for requests that come from a file.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use futures_util::{StreamExt, stream};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use kvern_base::log;
use kvern_store::StoredModel;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::http::{self, Access, Limits, Phase, Shared};
use crate::models::{Hosting, Models, Opened};
use crate::routes;

/// The file is its user's own, so these only keep the sums of sizes in range.
const LIMITS: Limits = Limits {
    body: 256 << 20,
    patience: Duration::from_secs(3600),
    keep_alive: Duration::ZERO,
    drain: Duration::ZERO,
};

/// One model that answers requests as a server would.
pub struct Batch {
    runtime: Runtime,
    routes: TowerToHyperService<Router>,
}

impl Batch {
    /// The routes that a batch may use.
    pub const ROUTES: [&str; 6] = [
        "/v1/chat/completions",
        "/v1/completions",
        "/v1/responses",
        "/v1/messages",
        "/v1/embeddings",
        "/v1/rerank",
    ];

    /// Loads the model.
    pub fn new(hosting: Hosting, model: &StoredModel, opened: Opened) -> io::Result<Self> {
        let mut shared = Shared::new(Access::default(), LIMITS, false);
        shared.reports = log::Level::Debug;
        let models = Arc::new(Models::new(hosting, shared.metrics.clone()));
        models.settle(model, opened).map_err(io::Error::other)?;
        let runtime = http::runtime()?;
        // After an internal failure, later requests wait for the model to be unloaded and loaded again.
        runtime.spawn(models.clone().unload_expired());
        shared.phase.send_replace(Phase::Ready(models));
        Ok(Self { runtime, routes: TowerToHyperService::new(routes::router(Arc::new(shared))) })
    }

    /// Answers up to `at_once` requests at a time. Each is a label, one of the [routes](Self::ROUTES) and a body that asks
    /// for no stream. `done` gets each label with its status and reply, as they come, until it fails.
    pub fn run<T, E>(
        &self,
        requests: impl Iterator<Item = (T, &'static str, Value)>,
        at_once: usize,
        mut done: impl FnMut(T, u16, Value) -> Result<(), E>,
    ) -> Result<(), E> {
        let ask = async |(label, route, body): (T, &str, Value)| {
            let request =
                Request::post(route).body(Body::from(body.to_string())).expect("the route is a path");
            let Ok(response) = self.routes.call(request).await;
            let status = response.status().as_u16();
            let reply = to_bytes(response.into_body(), usize::MAX).await.expect("a whole reply is in memory");
            (label, status, serde_json::from_slice(&reply).unwrap_or_default())
        };
        self.runtime.block_on(async {
            let mut replies = stream::iter(requests).map(ask).buffer_unordered(at_once);
            while let Some((label, status, reply)) = replies.next().await {
                done(label, status, reply)?;
            }
            Ok(())
        })
    }
}
