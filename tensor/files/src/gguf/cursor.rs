//! Bounds-checked reading of GGUF's little-endian fields.

use std::borrow::Cow;

use crate::error::{Fault, damaged};
use crate::limits::MAX_HEADER_BYTES;

pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
    /// The part of the file being read, to say where it was cut.
    pub part: &'static str,
    /// Whether a string had bytes that are not UTF-8.
    pub replaced_text: bool,
    /// How many arrays have been read.
    pub arrays: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0, part: "header", replaced_text: false, arrays: 0 }
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        let end = self.position.saturating_add(len);
        if end > MAX_HEADER_BYTES {
            return damaged!("the metadata and tensor table exceed the limit of {MAX_HEADER_BYTES} bytes");
        }
        let Some(taken) = self.bytes.get(self.position..end) else {
            return Err(Fault::Truncated { part: self.part, has: self.bytes.len(), needs: end });
        };
        self.position = end;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        Ok(self.take(N)?.try_into().expect("`take` gives the length asked for"))
    }

    pub fn u32(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_le_bytes)
    }

    /// Reads a 64-bit count, which is damage if it exceeds `limit`.
    #[inline]
    pub fn count(&mut self, what: &str, limit: usize) -> Result<usize, Fault> {
        let count = u64::from_le_bytes(self.array()?);
        if count > limit as u64 {
            return damaged!("an absurd {what} of {count} (the limit is {limit})");
        }
        Ok(count as usize)
    }

    #[inline]
    pub fn string(&mut self, limit: usize) -> Result<Cow<'a, str>, Fault> {
        let len = self.count("string length", limit)?;
        let text = String::from_utf8_lossy(self.take(len)?);
        self.replaced_text |= matches!(text, Cow::Owned(_));
        Ok(text)
    }
}
