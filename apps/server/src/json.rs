//! Replies in JSON.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub fn json_response(body: &impl Serialize) -> Response {
    let text = serde_json::to_string(body).expect("a reply's keys are strings");
    ([(header::CONTENT_TYPE, "application/json")], text).into_response()
}
