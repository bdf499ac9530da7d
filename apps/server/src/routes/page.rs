//! The chat page, which is embedded in the binary.

use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};

use crate::{Kind, Result};

macro_rules! embed {
    ($folder:literal: $($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../", $folder, "/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "page":
    "answer.js",
    "api.js",
    "attaching.js",
    "attachments.css",
    "attachments.js",
    "branches.js",
    "composer.js",
    "conversations.js",
    "database.js",
    "dialect.js",
    "dom.js",
    "errors.js",
    "files.js",
    "gallery.js",
    "icon.svg",
    "index.html",
    "journal.js",
    "key.js",
    "layout.css",
    "main.js",
    "markdown.css",
    "markdown.js",
    "migration.js",
    "model.js",
    "record.js",
    "settings.js",
    "sidebar.js",
    "storage.js",
    "style.css",
    "tabs.js",
    "transcript.js",
    "trees.js",
    "turn.css",
    "writing.js",
];
const LIBRARIES: &[(&str, &str)] = embed!["vendor": "LICENSES.txt", "libraries.css", "libraries.js"];

/// The browser itself keeps the page from loading anything from elsewhere, and others from framing it.
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; font-src data:; base-uri 'none'; frame-ancestors 'none'";

pub async fn file(uri: Uri) -> Result<Response> {
    let name = uri.path().strip_prefix("/page/").unwrap_or("index.html");
    let found = FILES.iter().chain(LIBRARIES).find(|(known, _)| *known == name);
    let &(_, text) = found.ok_or_else(|| Kind::NotFound.error("the page has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("txt") => "text/plain; charset=utf-8",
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
