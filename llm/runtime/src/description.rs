//! What can be said of a model without loading it.

use std::collections::HashMap;

use kvern_files::Value;
use kvern_models::Model;
use serde_json::{Map, Value as Json};

use crate::Config;

/// A model's sizes and abilities, as it would be loaded.
#[derive(Clone, Debug)]
pub struct Description {
    /// Its architecture and sizes.
    pub config: Config,
    /// The work that it does.
    pub task: Task,
    /// The most tokens in a sequence, unless memory holds fewer.
    pub context: usize,
    /// The most results that are computed at once.
    pub sequences: usize,
    /// The numbers in its tensors.
    pub parameters: u64,
    /// The name of the type that most of those have.
    pub quantization: String,
    /// Whether it has a projector.
    pub sees: bool,
    /// Whether it has the tokens for filling in the middle.
    pub infills: bool,
    /// Whether its template has a format for reasoning.
    pub reasons: bool,
    /// The source of its chat template, if it has one that compiles.
    pub template: Option<String>,
    /// The spellings of its BOS and EOS tokens, which are empty if it has none.
    pub bos_and_eos: [String; 2],
    /// Its keys, but for lists and those of its templates.
    pub keys: Map<String, Json>,
}

/// What a loaded model does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// It writes text.
    Generate,
    /// It gives embeddings.
    Embed,
    /// It scores documents for a query, or classifies texts.
    Rank,
    /// It writes down speech.
    Transcribe,
}

impl Description {
    /// With what its files alone say, and no template.
    pub(crate) fn of(model: &Model, task: Task) -> Self {
        let (config, tokenizer) = (model.config(), model.tokenizer());
        let mut by_type = HashMap::new();
        for tensor in model.tensors() {
            *by_type.entry(tensor.dtype()).or_default() += tensor.shape.iter().product::<usize>() as u64;
        }
        let commonest = by_type.iter().max_by_key(|&(_, &count)| count).and_then(|(&dtype, _)| dtype);
        let spell =
            |token: Option<u32>| token.and_then(|token| tokenizer.spelling(token)).unwrap_or_default().into();
        Self {
            config: config.clone(),
            task,
            context: config.context_length,
            sequences: 1,
            parameters: by_type.values().sum(),
            quantization: commonest.map(|dtype| dtype.name().into()).unwrap_or_default(),
            sees: false,
            infills: task == Task::Generate && tokenizer.infill().is_some(),
            reasons: false,
            template: None,
            bos_and_eos: [tokenizer.bos(), tokenizer.eos()].map(spell),
            keys: model
                .metadata()
                .iter()
                .filter_map(|(key, value)| Some((key.into(), shown(key, value)?)))
                .collect(),
        }
    }
}

fn shown(key: &str, value: &Value) -> Option<Json> {
    match value {
        _ if key.contains("chat_template") => None,
        Value::String(text) => Some(text.as_str().into()),
        // A number or a switch is written as JSON writes it, and a list is not.
        other => other.to_string().parse().ok(),
    }
}
