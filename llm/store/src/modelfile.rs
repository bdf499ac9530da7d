//! The defaults that Ollama keeps with a model, under the names of its Modelfile.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// What a model is told unless a request says otherwise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Modelfile {
    /// Instructions for a conversation that starts with none.
    pub system: Option<String>,
    /// How a conversation is written out, in Go's template language.
    pub template: Option<String>,
    /// The GGUF file of a LoRA adapter.
    pub adapter: Option<PathBuf>,
    /// Turns that go before every conversation.
    pub messages: Vec<Turn>,
    /// How it answers.
    pub parameters: Parameters,
    /// Why the model cannot be run as its maker meant, if so.
    pub fault: Option<String>,
}

/// A `MESSAGE` line.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Turn {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What it says.
    pub content: String,
}

/// The `PARAMETER` lines that change an answer. A negative count is no limit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
#[allow(missing_docs, reason = "the names are those of the samplers")]
pub struct Parameters {
    pub temperature: Option<f32>,
    pub top_k: Option<i64>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub typical_p: Option<f32>,
    pub repeat_last_n: Option<i64>,
    pub repeat_penalty: Option<f32>,
    pub presence_penalty: Option<f32>,
    pub frequency_penalty: Option<f32>,
    pub seed: Option<i64>,
    pub num_predict: Option<i64>,
    pub stop: Vec<String>,
}
