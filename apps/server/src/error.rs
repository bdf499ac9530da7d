//! Why a request failed, and how each family of clients wants to hear it.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use kvern_runtime::EngineError;
use serde_json::{Value, json};
use tokio::task::JoinError;

use crate::json::json_response;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Invalid,
    /// A prompt with more tokens than the context.
    Overflow {
        tokens: usize,
        context: usize,
    },
    /// A prompt with too much text to be worth counting.
    TextTooLong,
    Unauthenticated,
    Forbidden,
    NotFound,
    WrongMethod,
    TooSlow,
    BodyTooLarge,
    Busy,
    Internal,
    Unsupported,
    Unavailable,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
}

/// The envelope of an error.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// llama.cpp's, which OpenAI's clients read too.
    Plain,
    Responses,
    Anthropic,
    Ollama,
}

impl Kind {
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }

    pub fn is_overflow(self) -> bool {
        matches!(self, Self::Overflow { .. } | Self::TextTooLong)
    }

    /// The status, the type, and Anthropic's type.
    fn names(self) -> (StatusCode, &'static str, &'static str) {
        const INVALID: &str = "invalid_request_error";
        match self {
            Self::Invalid => (StatusCode::BAD_REQUEST, INVALID, INVALID),
            Self::Overflow { .. } => (StatusCode::BAD_REQUEST, "exceed_context_size_error", INVALID),
            Self::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, "authentication_error", "authentication_error")
            }
            Self::Forbidden => (StatusCode::FORBIDDEN, "permission_error", "permission_error"),
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found_error", "not_found_error"),
            Self::WrongMethod => (StatusCode::METHOD_NOT_ALLOWED, INVALID, INVALID),
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, INVALID, INVALID),
            Self::TextTooLong | Self::BodyTooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, INVALID, "request_too_large")
            }
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error", "rate_limit_error"),
            Self::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "server_error", "api_error"),
            Self::Unsupported => (StatusCode::NOT_IMPLEMENTED, "not_supported_error", "api_error"),
            Self::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error", "overloaded_error"),
        }
    }
}

impl Error {
    /// Agents know an overflow by these words, which are Anthropic's and then llama.cpp's.
    pub fn overflow(tokens: usize, context: usize) -> Self {
        Kind::Overflow { tokens, context }.error(format!(
            "prompt is too long: {tokens} tokens > {context} maximum. The request exceeds the available context \
             size; shorten it, or start the server with a larger -c"
        ))
    }

    pub fn stopping() -> Self {
        Kind::Unavailable.error("the server is stopping")
    }

    pub fn cannot_load(model: &str, cause: &str) -> Self {
        Kind::Internal.error(format!("cannot load {model}: {cause}"))
    }

    pub fn body(&self, dialect: Dialect) -> Value {
        let (Self { kind, message }, (status, name, anthropic_name)) = (self, self.kind.names());
        let mut error = json!({ "code": status.as_u16(), "message": message, "type": name });
        if let Kind::Overflow { tokens, context } = *kind {
            (error["n_prompt_tokens"], error["n_ctx"]) = (tokens.into(), context.into());
        }
        match dialect {
            Dialect::Anthropic => {
                return json!({ "type": "error", "error": { "type": anthropic_name, "message": message } });
            }
            Dialect::Ollama => return json!({ "error": message }),
            Dialect::Responses if kind.is_overflow() => error["code"] = "context_length_exceeded".into(),
            _ => {}
        }
        json!({ "error": error })
    }

    pub fn response(&self, dialect: Dialect) -> Response {
        let mut response = (self.kind.names().0, json_response(&self.body(dialect))).into_response();
        let advice = match self.kind {
            Kind::Busy | Kind::Unavailable => Some((header::RETRY_AFTER, "1")),
            Kind::Unauthenticated => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
        response
    }
}

impl Dialect {
    pub fn of(path: &str) -> Self {
        match path.strip_prefix("/v1").unwrap_or(path) {
            route if route.starts_with("/messages") => Self::Anthropic,
            route if route.starts_with("/responses") => Self::Responses,
            route if route.starts_with("/api/") => Self::Ollama,
            _ => Self::Plain,
        }
    }
}

/// Only the outermost layer knows the dialect, so the error travels there as it is.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response = Response::default();
        response.extensions_mut().insert(self);
        response
    }
}

impl From<JoinError> for Error {
    fn from(failure: JoinError) -> Self {
        Kind::Internal.error(format!("an internal failure: {failure}"))
    }
}

impl From<kvern_runtime::Error> for Error {
    fn from(error: kvern_runtime::Error) -> Self {
        use EngineError::{ContextExceeded, EmptyPrompt, Grammar, NothingToSample, Sampling, UnknownToken};
        use kvern_runtime::Error::*;
        let kind = match error {
            Engine(ContextExceeded { tokens, context }) => return Self::overflow(tokens, context),
            Passage { cause, .. } => return (*cause).into(),
            TextTooLong { bytes, context, limit } => {
                return Kind::TextTooLong.error(format!(
                    "prompt is too long: it has about {bytes} bytes, and a context of {context} tokens takes {limit} at most"
                ));
            }
            PairsTooLong(_) => Kind::TextTooLong,
            // A template that compiled can fail only on what a request gives it.
            Invalid(_) | Chat(_) => Kind::Invalid,
            Engine(EmptyPrompt | UnknownToken { .. } | NothingToSample | Sampling(_) | Grammar(_)) => {
                Kind::Invalid
            }
            Unsupported(_) => Kind::Unsupported,
            Unloaded => Kind::Unavailable,
            Engine(_) | Model(_) | Internal(_) => Kind::Internal,
        };
        kind.error(error.to_string())
    }
}
