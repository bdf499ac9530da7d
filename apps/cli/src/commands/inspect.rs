//! `kvern inspect`: what a model's files hold, and the memory that running it takes.

use std::collections::BTreeMap;

use clap::Args;
use indicatif::HumanBytes;
use itertools::Itertools;
use kvern_engine::Options;
use kvern_files::{Metadata, TensorEntry, Value};
use kvern_models::{Model, Readout};
use kvern_plan::graphviz;
use serde::Serialize;
use serde_json::{Value as Json, json};

use crate::flags::{CacheTypeFlags, ContextFlag, ModelFlags};
use crate::outcome::{Result, harmless, print};
use crate::table::{Tally, big_count, markdown};

/// Longer arrays, such as a vocabulary, are shown by their type and length.
const MAX_LISTED: usize = 256;

/// Show a model's metadata, its real tensor types and the memory it needs
#[derive(Args)]
#[command(after_help = "Example:\n  kvern inspect model.gguf -c 8192")]
pub struct Inspect {
    /// Print JSON, which lists every tensor
    #[arg(long)]
    json: bool,
    /// List every tensor
    #[arg(long)]
    tensors: bool,
    /// Print only the model's graph, for Graphviz
    #[arg(long, conflicts_with_all = ["json", "tensors"])]
    graphviz: bool,
    #[command(flatten, next_help_heading = "Memory")]
    context: ContextFlag,
    #[command(flatten)]
    cache_types: CacheTypeFlags,
    #[command(flatten)]
    model: ModelFlags,
}

/// Sizes in bytes.
#[derive(Serialize)]
struct Memory {
    weights: u64,
    kv_per_token: u64,
    context: u64,
    kv_full: u64,
    /// The most for windows, recurrent state and their checkpoints.
    state: u64,
    total: u64,
}

struct Report {
    metadata: Metadata,
    tensors: Vec<TensorEntry>,
    /// Or why the model cannot run.
    memory: std::result::Result<Memory, String>,
}

impl Inspect {
    pub fn run(&self) -> Result {
        let files = self.model.files()?;
        if self.graphviz {
            let model = Model::new(files)?;
            let readout = if model.config().generates() { Readout::Logits } else { Readout::Hidden };
            return print(&graphviz(&Options { readout, ..self.options() }.graph(&model)?));
        }
        let report = Report {
            metadata: files.metadata().clone(),
            tensors: files.tensors().cloned().collect(),
            memory: Model::new(files).map(|model| self.memory(&model)).map_err(|cause| cause.to_string()),
        };
        print(&if self.json { format!("{:#}\n", report.json()) } else { report.text(self.tensors) })
    }

    fn options(&self) -> Options {
        Options { context: self.context.tokens(), ..self.cache_types.options() }
    }

    fn memory(&self, model: &Model) -> Memory {
        let weights = Tally::of(model.tensors()).bytes;
        let kv_per_token = self.options().bytes_a_token(model) as u64;
        let context = self.context.tokens().unwrap_or(model.config().context_length) as u64;
        let kv_full = kv_per_token.saturating_mul(context);
        let state = self.options().state_bytes(model) as u64;
        let total = weights.saturating_add(kv_full).saturating_add(state);
        Memory { weights, kv_per_token, context, kv_full, state, total }
    }
}

impl Report {
    fn types(&self) -> BTreeMap<&str, Tally> {
        let groups = self.tensors.iter().into_group_map_by(|tensor| tensor.type_name.as_str());
        groups.into_iter().map(|(name, tensors)| (name, Tally::of(tensors))).collect()
    }

    fn json(&self) -> Json {
        let tensor = |tensor: &TensorEntry| {
            let TensorEntry { name, type_name, shape, .. } = tensor;
            json!({ "name": name, "type": type_name, "shape": shape, "bytes": tensor.bytes() })
        };
        json!({
            "metadata": Json::from_iter(self.metadata.iter().map(|(key, value)| (key, value_json(value)))),
            "tensors": self.tensors.iter().map(tensor).collect_vec(),
            "types": self.types(),
            "total": Tally::of(&self.tensors),
            "memory": self.memory.as_ref().ok(),
            "cannot_run": self.memory.as_ref().err(),
        })
    }

    fn text(&self, lists_tensors: bool) -> String {
        let size = |bytes| HumanBytes(bytes).to_string();
        let keys =
            self.metadata.iter().map(|(key, value)| [key.escape_debug().to_string(), value.to_string()]);
        let mut sections = vec![markdown(&["key", "value"], &keys.collect_vec())];
        if lists_tensors {
            let rows = self.tensors.iter().map(|tensor @ TensorEntry { name, type_name, shape, .. }| {
                let name = name.escape_debug().to_string();
                [
                    name,
                    type_name.escape_debug().to_string(),
                    format!("{shape:?}"),
                    size(tensor.bytes() as u64),
                ]
            });
            sections.push(markdown(&["tensor", "type", "shape", "size"], &rows.collect_vec()));
        }
        let tallies = self.types().into_iter().chain([("all", Tally::of(&self.tensors))]);
        let rows = tallies.map(|(name, Tally { tensors, parameters, bytes })| {
            let bits = format!("{:.2}", 8.0 * bytes as f64 / parameters.max(1) as f64);
            [name.escape_debug().to_string(), tensors.to_string(), big_count(parameters), size(bytes), bits]
        });
        sections.push(markdown(&["type", "tensors", "params", "size", "bits a weight"], &rows.collect_vec()));
        sections.push(match &self.memory {
            Ok(Memory { weights, kv_per_token, context, kv_full, state, total }) => {
                let mut rows = vec![
                    ["weights".to_owned(), size(*weights)],
                    ["KV cache, for each token held".to_owned(), size(*kv_per_token)],
                    [format!("KV cache, for {context} tokens"), size(*kv_full)],
                ];
                if *state > 0 {
                    rows.push(["windows, recurrent state and checkpoints, at most".to_owned(), size(*state)]);
                }
                rows.push([format!("all, for {context} tokens"), size(*total)]);
                markdown(&["memory", "size"], &rows)
            }
            Err(cause) => format!("kvern cannot run this: {}\n", harmless(cause)),
        });
        sections.join("\n")
    }
}

fn value_json(value: &Value) -> Json {
    match value {
        Value::String(text) => text.as_str().into(),
        Value::Array(array) if array.len() <= MAX_LISTED => {
            array.iter().map(|item| value_json(&item)).collect()
        }
        Value::Array(array) => json!({ "type": array.element_type_name(), "length": array.len() }),
        // A scalar is shown as JSON spells it, except for NaN and the infinities.
        scalar => scalar.to_string().parse().unwrap_or_else(|_| scalar.to_string().into()),
    }
}
