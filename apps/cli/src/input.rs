//! Reads pictures, and text from files, from standard input and from flags that hold escapes.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use kvern_base::log;
use kvern_runtime::Image;

use crate::outcome::{Failure, Result};

/// The most text that is read from one source. A million tokens take about 4 MiB.
const MAX_BYTES: u64 = 256 << 20;
/// The most for a grammar or a schema, which takes many times its size once it is parsed.
const MAX_GRAMMAR_BYTES: u64 = 4 << 20;

/// How long standard input may stay silent before the user is told what we wait for.
const PATIENCE: Duration = Duration::from_secs(2);

/// The text of a file, or of standard input for `-`.
pub fn read_file(path: &Path) -> Result<String> {
    read_within(path, MAX_BYTES)
}

/// As [`read_file`], for a file that is read line by line.
pub fn read_lines(path: &Path) -> Result<String> {
    read_file(path).map(with_line_feeds)
}

/// Old Mac programs end lines with CR alone. Beside other line ends, it is part of a line.
pub fn with_line_feeds(text: String) -> String {
    if text.contains('\n') { text } else { text.replace('\r', "\n") }
}

/// As [`read_file`], for a grammar or a schema.
pub fn read_grammar(path: &Path) -> Result<String> {
    read_within(path, MAX_GRAMMAR_BYTES)
}

/// A picture, of which only the header has been checked.
pub fn read_image(path: &Path) -> Result<Image> {
    Image::open(path).map_err(|error| Failure::Failed(format!("cannot read {}: {error}", path.display())))
}

/// The text of standard input.
pub fn read_stdin() -> Result<String> {
    read_file(Path::new("-"))
}

/// Waits for standard input to begin or end, and shows `notice` if that takes long.
///
/// An idle pipe looks just like a slow writer, whose text would be lost by giving up.
pub fn await_stdin(notice: &'static str) {
    let (ready, waiting) = mpsc::channel::<()>();
    thread::spawn(move || {
        if waiting.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            log::info!("{notice}");
        }
    });
    // The read that follows reports any error.
    let _ = io::stdin().lock().fill_buf();
    drop(ready);
}

/// Text as a model should see it: with Unix line ends, less the one that ends a file.
pub fn as_prompt(text: &str) -> String {
    let mut text = text.replace("\r\n", "\n");
    text.truncate(text.strip_suffix('\n').map_or(text.len(), str::len));
    text
}

/// Replaces `\n`, `\r`, `\t`, `\'`, `\"`, `\\` and `\xHH`, as llama.cpp does in a flag's value.
pub fn unescape(text: &str) -> Result<String> {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
    while !rest.is_empty() {
        let (byte, length) = match rest {
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted @ (b'\'' | b'"' | b'\\'), ..] => (*quoted, 2),
            [b'\\', b'x', high, low, ..] => {
                digit(high).zip(digit(low)).map_or((b'\\', 1), |(high, low)| (high << 4 | low, 4))
            }
            _ => (rest[0], 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8(bytes).map_err(|_| {
        Failure::Usage(r"the \x escapes do not spell UTF-8; pass --no-escape to keep backslashes".into())
    })
}

fn read_within(path: &Path, limit: u64) -> Result<String> {
    let is_stdin = path == Path::new("-");
    let name = if is_stdin { "standard input".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(limit + 1).read_to_end(&mut bytes);
    let outcome =
        if is_stdin { read(&mut io::stdin()) } else { File::open(path).and_then(|mut file| read(&mut file)) };
    if outcome.map_err(|error| Failure::Failed(format!("cannot read {name}: {error}")))? as u64 > limit {
        return Err(Failure::Failed(format!("{name} is over the limit of {} MiB", limit >> 20)));
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let (culprit, fault) = match malformed {
        true => (char::REPLACEMENT_CHARACTER, format!("is not valid {}", encoding.name())),
        false => ('\0', "holds a NUL byte, so it is not UTF-8 text".into()),
    };
    match text.split_once(culprit) {
        None => Ok(text.into_owned()),
        Some((before, _)) => {
            let line = before.matches('\n').count() + 1;
            Err(Failure::Failed(format!("{name} {fault} (line {line}); save it as UTF-8")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_escapes_are_replaced_and_others_stay() {
        assert_eq!(unescape(r#"a\nb\t\"\\n\x41\xc3\xa9"#).unwrap(), "a\nb\t\"\\nAé");
        assert_eq!(unescape(r"\d\xZZ\x4 歪\").unwrap(), r"\d\xZZ\x4 歪\");
        assert!(matches!(unescape(r"\xff"), Err(Failure::Usage(_))));
    }

    #[test]
    fn a_prompt_loses_only_its_last_line_end() {
        assert_eq!(as_prompt("a\r\n\r\nb\r\n\r\n"), "a\n\nb\n");
    }
}
