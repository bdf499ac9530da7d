//! The chat page, which is embedded in the binary.

use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};

use crate::{Kind, Result};

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "answer.js",
    "api.js",
    "attaching.js",
    "blocks.js",
    "branches.js",
    "conversations.js",
    "dom.js",
    "files.js",
    "gallery.js",
    "icon.svg",
    "index.html",
    "key.js",
    "layout.css",
    "main.js",
    "markdown.js",
    "model.js",
    "pictures.css",
    "pictures.js",
    "record.js",
    "settings.js",
    "sidebar.js",
    "spans.js",
    "storage.js",
    "style.css",
    "tabs.js",
    "transcript.js",
    "turn.css",
    "writing.js"
];

/// The browser itself keeps the page from loading anything from elsewhere, and others from framing it.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";

pub async fn file(uri: Uri) -> Result<Response> {
    let name = uri.path().strip_prefix("/page/").unwrap_or("index.html");
    let found = FILES.iter().find(|(known, _)| *known == name);
    let &(_, text) = found.ok_or_else(|| Kind::NotFound.error("the page has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, text).into_response())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_file_of_the_page_is_embedded() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page")).unwrap();
        assert_eq!(folder.count(), super::FILES.len());
    }
}
