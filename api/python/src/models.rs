//! The three kinds of loaded model.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use kvern::{EmbedOptions, Image, Message, Prompt, Purpose, Role, Segment, ToolCall, TranscribeOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;

use crate::answer::Answer;
use crate::errors::exception;
use crate::options::{for_answer, for_model, on_device};
use crate::waiting::aside;

/// A file, or the bytes of one.
#[derive(FromPyObject)]
enum File {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

#[derive(FromPyObject)]
struct Turn {
    role: String,
    content: String,
    images: Vec<File>,
    reasoning: String,
    calls: Vec<(String, String, String)>,
    call_id: Option<String>,
}

#[derive(FromPyObject)]
enum Input {
    Text(String),
    Tokens(Vec<u32>),
}

fn message(turn: Turn) -> PyResult<Message> {
    let role = match &*turn.role {
        "system" | "developer" => Role::System,
        "user" => Role::User,
        "assistant" => Role::Assistant,
        "tool" => Role::Tool,
        other => {
            return Err(PyValueError::new_err(format!(
                "a role is system, user, assistant or tool, not {other:?}"
            )));
        }
    };
    let image = |file| match file {
        File::Bytes(bytes) => Image::from_bytes(&*bytes),
        File::Path(path) => Image::open(path),
    };
    let mut message = Message::new(role, turn.content);
    message.images = turn.images.into_iter().map(image).collect::<kvern::Result<_>>().map_err(exception)?;
    message.tool_calls =
        turn.calls.into_iter().map(|(id, name, json)| ToolCall::new(id, name, json)).collect();
    (message.reasoning, message.tool_call_id) = (turn.reasoning, turn.call_id);
    Ok(message)
}

/// Which of the classes loads a model, by its name.
#[pyfunction]
pub fn purpose(py: Python, source: PathBuf, options: &Bound<PyDict>) -> PyResult<&'static str> {
    let (options, _) = for_model(options)?;
    Ok(match aside(py, move || Purpose::of(source, &options))? {
        Purpose::Embed => "embed",
        Purpose::Transcribe => "transcribe",
        _ => "generate",
    })
}

#[pyclass(frozen, module = "kvern._native")]
pub struct Generator(Arc<kvern::Model>);

#[pymethods]
impl Generator {
    #[new]
    fn new(py: Python, source: PathBuf, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = for_model(options)?;
        aside(py, move || Ok(Self(kvern::Model::load_with(source, &on_device(options)?)?.into())))
    }

    #[getter]
    fn context(&self) -> usize {
        self.0.context()
    }

    fn chat(&self, py: Python, turns: Vec<Turn>, options: &Bound<PyDict>) -> PyResult<Answer> {
        let (model, options) = (self.0.clone(), for_answer(options)?);
        let messages: Vec<Message> = turns.into_iter().map(message).collect::<PyResult<_>>()?;
        aside(py, move || Ok(Answer::new(model.submit(Prompt::Chat(&messages), &options)?.detach(), model)))
    }

    fn complete(&self, py: Python, prompt: Input, options: &Bound<PyDict>) -> PyResult<Answer> {
        let (model, options) = (self.0.clone(), for_answer(options)?);
        aside(py, move || {
            let prompt = match &prompt {
                Input::Text(text) => Prompt::Text(text),
                Input::Tokens(tokens) => Prompt::Tokens(tokens),
            };
            Ok(Answer::new(model.submit(prompt, &options)?.detach(), model))
        })
    }

    fn tokenize(&self, py: Python, text: &str, special: bool) -> Vec<u32> {
        py.detach(|| if special { self.0.tokenize_prompt(text) } else { self.0.tokenize(text) })
    }

    fn tokenize_chat(&self, py: Python, turns: Vec<Turn>, options: &Bound<PyDict>) -> PyResult<Vec<u32>> {
        let (model, options) = (self.0.clone(), for_answer(options)?);
        let messages: Vec<Message> = turns.into_iter().map(message).collect::<PyResult<_>>()?;
        aside(py, move || model.tokenize_chat(&messages, &options))
    }

    fn detokenize(&self, py: Python, tokens: Vec<u32>) -> PyResult<String> {
        py.detach(|| self.0.detokenize(&tokens)).map_err(exception)
    }
}

#[pyclass(frozen, module = "kvern._native")]
pub struct Embedder(Arc<kvern::Embedder>);

#[pymethods]
impl Embedder {
    #[new]
    fn new(py: Python, source: PathBuf, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = for_model(options)?;
        aside(py, move || Ok(Self(kvern::Embedder::load_with(source, &on_device(options)?)?.into())))
    }

    #[getter]
    fn context(&self) -> usize {
        self.0.context()
    }

    #[getter]
    fn dimensions(&self) -> usize {
        self.0.dimensions()
    }

    /// The bytes of the vectors' numbers, one vector after another.
    fn embed(
        &self,
        py: Python,
        texts: Vec<String>,
        prompt_name: Option<String>,
        dimensions: Option<usize>,
        normalize: bool,
    ) -> PyResult<Vec<u8>> {
        let mut options = EmbedOptions::new().normalize(normalize);
        if let Some(name) = prompt_name {
            options = options.prompt_name(name);
        }
        if let Some(dimensions) = dimensions {
            options = options.dimensions(dimensions);
        }
        let embedder = self.0.clone();
        aside(py, move || {
            let vectors = embedder.embed_with(&texts, &options)?;
            Ok(vectors.into_iter().flatten().flat_map(f32::to_ne_bytes).collect())
        })
    }

    fn rerank(&self, py: Python, query: String, documents: Vec<String>) -> PyResult<Vec<f32>> {
        let embedder = self.0.clone();
        aside(py, move || embedder.rerank(&query, &documents))
    }
}

#[pyclass(frozen, module = "kvern._native")]
pub struct Transcriber(Arc<kvern::Transcriber>);

#[pymethods]
impl Transcriber {
    #[new]
    fn new(py: Python, source: PathBuf, options: &Bound<PyDict>) -> PyResult<Self> {
        let options = for_model(options)?;
        aside(py, move || Ok(Self(kvern::Transcriber::load_with(source, &on_device(options)?)?.into())))
    }

    fn transcribe(
        &self,
        py: Python,
        audio: File,
        language: Option<String>,
        translate: bool,
        prompt: String,
    ) -> PyResult<Transcript> {
        let mut options = TranscribeOptions::new().translate(translate).prompt(prompt);
        if let Some(code) = language {
            options = options.language(code);
        }
        let whisper = self.0.clone();
        let transcript = match audio {
            File::Bytes(bytes) => {
                py.detach(|| whisper.transcribe_bytes(&*bytes, &options)).map_err(exception)?
            }
            File::Path(path) => aside(py, move || whisper.transcribe(path, &options))?,
        };
        Ok(Transcript(Arc::new(transcript.into())))
    }
}

/// A segment's start, end and text, and the language.
type Heard = (f64, f64, String, Option<String>);

#[pyclass(frozen, module = "kvern._native")]
pub struct Transcript(Arc<Mutex<kvern::Transcript>>);

#[pymethods]
impl Transcript {
    fn next(&self, py: Python) -> PyResult<Option<Heard>> {
        let transcript = self.0.clone();
        aside(py, move || {
            let mut transcript = transcript.lock().unwrap_or_else(PoisonError::into_inner);
            let segment = transcript.next().transpose()?;
            Ok(segment.map(|Segment { start, end, text, .. }| {
                (start, end, text, transcript.language().map(String::from))
            }))
        })
    }
}
