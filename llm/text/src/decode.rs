//! From token ids back to text, a token at a time.

use crate::Tokenizer;

/// How tokens become text.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecodeOptions {
    /// Writes control tokens out. Otherwise they give no text.
    pub show_control: bool,
    /// The tokens start a text, as an answer in a chat does, and continue none. So the space that a
    /// SentencePiece or WordPiece tokenizer puts before the first word is left out.
    pub starts_text: bool,
}

impl DecodeOptions {
    /// A whole text as it was written, with its control tokens.
    pub const WHOLE: Self = Self { show_control: true, starts_text: true };
}

/// Decodes a stream of tokens, holding back a character until all of its bytes have come.
///
/// The pieces add up to what [`Tokenizer::decode`] gives. Bytes that are not UTF-8 become U+FFFD.
#[derive(Clone, Debug, Default)]
pub struct Detokenizer {
    options: DecodeOptions,
    shown: Vec<u32>,
    pending: Vec<u8>,
}

impl Detokenizer {
    /// A decoder at the start of a stream.
    pub fn new(options: DecodeOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Also writes these control tokens out, whatever the options say.
    pub fn showing(mut self, controls: Vec<u32>) -> Self {
        self.shown.extend(controls);
        self
    }

    pub(crate) fn shows(&self, control: u32) -> bool {
        self.options.show_control || self.shown.contains(&control)
    }

    pub(crate) fn is_inside_character(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Takes the next token, and returns the text that it completes.
    pub fn push(&mut self, tokenizer: &Tokenizer, id: u32) -> String {
        let is_control = tokenizer.is_control(id);
        if !is_control || self.shows(id) {
            self.pending.extend(tokenizer.token_bytes(id));
        }
        if self.options.starts_text && !is_control && !self.pending.is_empty() {
            self.options.starts_text = false;
            if tokenizer.adds_space() && self.pending[0] == b' ' {
                self.pending.remove(0);
            }
        }
        let tail = self.pending.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_continue = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let complete = self.pending.len() - if may_continue { tail.len() } else { 0 };
        String::from_utf8_lossy(self.pending.drain(..complete).as_slice()).into_owned()
    }

    /// Ends the stream. A character that was cut short becomes U+FFFD.
    pub fn finish(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.pending)).into_owned()
    }
}
