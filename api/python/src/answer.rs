//! An answer that is being written.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvern::{Event, Finish, Logprobs};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::errors::exception;
use crate::waiting::{PATIENCE, until};

#[pyclass(frozen, module = "kvern._native")]
pub struct Answer {
    /// `None` once it is cancelled. Until then it keeps its model loaded.
    open: Mutex<Option<(kvern::Answer<'static>, Arc<kvern::Model>)>>,
}

impl Answer {
    pub fn new(answer: kvern::Answer<'static>, model: Arc<kvern::Model>) -> Self {
        Self { open: Mutex::new(Some((answer, model))) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<(kvern::Answer<'static>, Arc<kvern::Model>)>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Answer {
    /// The next event's kind and value, or `None` after the last.
    fn next(&self, py: Python) -> PyResult<Option<(&'static str, Py<PyAny>)>> {
        let next = until(py, || match &mut *self.lock() {
            None => Some(None),
            Some((answer, _)) => answer.is_ready_within(PATIENCE).then(|| {
                let event = answer.events().next()?;
                Some((event, [answer.prompt_tokens(), answer.cached_tokens()]))
            }),
        })?;
        let Some((event, counts)) = next else { return Ok(None) };
        let scores = |Logprobs { token, logprob, top, .. }| (token, logprob, top).into_py_any(py);
        let (kind, value) = match event.map_err(exception)? {
            Event::Prefill(tokens) => ("prefill", tokens.into_py_any(py)),
            Event::Token(token) => ("token", token.into_py_any(py)),
            Event::Logprobs(logprobs) => ("logprobs", scores(logprobs)),
            Event::PromptLogprobs(logprobs) => ("prompt_logprobs", scores(logprobs)),
            Event::Text(text) => ("text", text.into_py_any(py)),
            Event::Reasoning(text) => ("reasoning", text.into_py_any(py)),
            Event::ToolCall { id, name, .. } => ("tool_call", (id, name).into_py_any(py)),
            Event::ToolArguments(text) => ("tool_arguments", text.into_py_any(py)),
            Event::Finished(Finish::EndToken | Finish::StopString) => {
                ("finished", ("stop", counts).into_py_any(py))
            }
            Event::Finished(_) => ("finished", ("length", counts).into_py_any(py)),
            _ => return self.next(py),
        };
        Ok(Some((kind, value?)))
    }

    /// Any thread may call it, even while another waits for an event.
    fn cancel(&self, py: Python) {
        py.detach(|| drop(self.lock().take()));
    }
}
