//! Downloads and deletes models in the hub's cache, if the operator allows it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use kvern_runtime::Runnable;
use kvern_store::{Hub, Progress};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinError, JoinHandle};
use tokio::time::timeout;

use super::{LINES, Server, target};
use crate::blocking::blocking;
use crate::error::Dialect;
use crate::http::{self, Shared};
use crate::json::json_response;
use crate::models::Models;
use crate::reply::stream_response;
use crate::{Kind, Result};

/// How often a download reports.
const REPORTS: Duration = Duration::from_millis(200);

/// Changes take turns, so that nothing is deleted from under a download.
static CHANGING: Mutex<()> = Mutex::const_new(());

/// The download goes on if its client leaves.
pub async fn pull(State(shared): Server, request: Request) -> Result<Response> {
    let Change { models, hub, name, streams } = Change::read(&shared, request).await?;
    let (report, progress) = watch::channel(json!({ "status": "pulling manifest" }));
    let download = tokio::spawn(async move {
        let _turn = CHANGING.lock().await;
        blocking(move || fetch(&hub, name, &report)).await?;
        models.retire_outdated().await
    });
    if !streams {
        return outcome(download.await).map(|status| json_response(&status));
    }
    let lines = stream::unfold(Some(download), move |download: Option<JoinHandle<_>>| {
        let progress = progress.clone();
        async move {
            let mut download = download?;
            let (line, rest) = match timeout(REPORTS, &mut download).await {
                Ok(ended) => (outcome(ended).unwrap_or_else(|error| error.body(Dialect::Ollama)), None),
                Err(_) => (progress.borrow().clone(), Some(download)),
            };
            Some((Ok::<_, Infallible>(format!("{line}\n")), rest))
        }
    });
    Ok(stream_response(LINES, Body::from_stream(lines)))
}

pub async fn delete(State(shared): Server, request: Request) -> Result<Response> {
    let Change { models, hub, name, .. } = Change::read(&shared, request).await?;
    let _turn = CHANGING.lock().await;
    models.library.find(Some(&name)).await?;
    blocking(move || hub.remove(&name).map_err(|error| Kind::Invalid.error(error.to_string()))).await?;
    models.retire_outdated().await.map(IntoResponse::into_response)
}

struct Change {
    models: Arc<Models>,
    hub: Hub,
    name: String,
    streams: bool,
}

impl Change {
    async fn read(shared: &Shared, request: Request) -> Result<Self> {
        let (body, models) = (http::receive(request, shared).await?, shared.models()?);
        let refusal = "this server neither downloads nor deletes models; use kvern pull and kvern rm, or start it with \
                       --allow-model-changes";
        let hub = models.hosting.hub.clone().ok_or_else(|| Kind::Forbidden.error(refusal))?;
        let read = shared.parse(body.into(), |mut fields| {
            let name = target::name(&mut fields)?.ok_or_else(|| Kind::Invalid.error("model is required"))?;
            Ok(Self { models, hub, name, streams: fields.get("stream")?.unwrap_or(true) })
        });
        read.await
    }
}

fn fetch(hub: &Hub, name: String, report: &watch::Sender<Value>) -> Result<()> {
    let mut progress = |Progress { file, done, total }: Progress| {
        report.send_replace(
            json!({ "status": format!("pulling {file}"), "digest": file, "total": total, "completed": done }),
        );
    };
    hub.pull(&name, &Runnable, &mut progress)
        .map(drop)
        .map_err(|error| Kind::Invalid.error(error.to_string()))
}

fn outcome(ended: std::result::Result<Result<()>, JoinError>) -> Result<Value> {
    ended??;
    Ok(json!({ "status": "success" }))
}
