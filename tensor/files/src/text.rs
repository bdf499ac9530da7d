//! The text files that go with safetensors: configurations, tokenizers and the index.

use std::path::Path;

use crate::error::{Fault, damaged, refuse_failed_download};
use crate::limits::MAX_TEXT_BYTES;
use crate::{Bytes, Error};

/// Reads a file of UTF-8, or of UTF-16 with a byte order mark. What a failed download leaves is refused.
pub fn read_text(path: impl AsRef<Path>) -> Result<String, Error> {
    decode_file(path.as_ref()).map_err(|fault| fault.at(path.as_ref()))
}

pub(crate) fn decode_file(path: &Path) -> Result<String, Fault> {
    let bytes = Bytes::map(path)?;
    refuse_failed_download(&bytes)?;
    if bytes.len() > MAX_TEXT_BYTES {
        return damaged!("it has {} bytes (the limit for text is {MAX_TEXT_BYTES})", bytes.len());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => damaged!("it is not valid {}", encoding.name()),
    }
}
