//! Embeddings, in the present form and in the older one for a single text.

use std::time::{Duration, Instant};

use kvern_runtime::{Norm, Passage, Pool};
use serde::Serialize;
use serde_json::Value;

use super::nanoseconds;
use crate::Result;
use crate::fields::{Field, Fields};
use crate::http::model_name;
use crate::models::Lease;
use crate::passages::{Pooled, Summary, items, truncation};

pub struct Embed {
    model: String,
    asked: Instant,
    waited: Duration,
}

/// Its vector is not scaled.
pub struct Embeddings;

#[derive(Serialize)]
struct Reply {
    model: String,
    embeddings: Vec<Vec<f32>>,
    total_duration: Value,
    load_duration: Value,
    prompt_eval_count: usize,
}

#[derive(Serialize)]
struct OlderReply {
    embedding: Vec<f32>,
}

impl Pooled for Embed {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Pool, Self)> {
        let input = fields.need("input")?;
        let texts = if input.value.is_array() { items(input)?.collect() } else { vec![input] };
        let mut pool = pool(fields, texts, service)?;
        pool.dimensions = fields.get("dimensions")?.filter(|&dimensions| dimensions > 0);
        let model = model_name(fields)?.unwrap_or_else(|| service.policy.name.clone());
        Ok((pool, Self { model, asked: service.asked, waited: service.waited }))
    }

    fn path(&self, index: usize) -> String {
        format!("input[{index}]")
    }

    fn reply(self, embeddings: Vec<Vec<f32>>, summary: Summary) -> impl Serialize {
        let [total_duration, load_duration] = [self.asked.elapsed(), self.waited].map(nanoseconds);
        Reply {
            model: self.model,
            embeddings,
            total_duration,
            load_duration,
            prompt_eval_count: summary.tokens(),
        }
    }
}

impl Pooled for Embeddings {
    fn read(fields: &mut Fields, service: &Lease) -> Result<(Pool, Self)> {
        let text = fields.need("prompt")?;
        Ok((Pool { norm: Norm::None, ..pool(fields, vec![text], service)? }, Self))
    }

    fn path(&self, _: usize) -> String {
        "prompt".into()
    }

    fn reply(self, mut vectors: Vec<Vec<f32>>, _: Summary) -> impl Serialize {
        OlderReply { embedding: vectors.remove(0) }
    }
}

fn pool(fields: &mut Fields, texts: Vec<Field>, service: &Lease) -> Result<Pool> {
    service.embedder()?;
    fields.skip(&["keep_alive", "name", "options"]);
    let passages = texts.into_iter().map(|text| text.parse().map(Passage::Text)).collect::<Result<_>>()?;
    Ok(Pool { truncation: truncation(fields, true)?, ..Pool::new(passages) })
}
