//! Speech to text.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, vec};

use kvern_runtime::{Listening, Recording};

use super::ModelOptions;
use super::errors::runtime_error;
use crate::{Error, Result};

/// A Whisper model on a device. Threads may share it, and take turns by the half minute of sound.
///
/// ```no_run
/// use kvern::{TranscribeOptions, Transcriber};
///
/// let whisper = Transcriber::load("openai/whisper-base")?;
/// for segment in whisper.transcribe("interview.m4a", &TranscribeOptions::new())? {
///     let segment = segment?;
///     println!("{:7.2}{}", segment.start, segment.text);
/// }
/// # Ok::<(), kvern::Error>(())
/// ```
pub struct Transcriber(Arc<kvern_runtime::Transcriber>);

/// How to transcribe.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TranscribeOptions(Listening);

/// The segments of a recording, which are transcribed as they are asked for.
pub struct Transcript {
    windows: kvern_runtime::Transcription,
    ready: vec::IntoIter<kvern_runtime::Segment>,
}

/// A stretch of speech.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Segment {
    /// When it starts, in seconds.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// What is said, with any space that parts it from the segment before.
    pub text: String,
}

impl TranscribeOptions {
    /// Detects the language, and writes in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the language that is spoken by its code, such as `de`.
    pub fn language(self, code: impl Into<String>) -> Self {
        Self(Listening { language: Some(code.into()), ..self.0 })
    }

    /// Writes English, whatever is spoken.
    pub fn translate(self, translate: bool) -> Self {
        Self(Listening { translate, ..self.0 })
    }

    /// Gives a text whose style and spelling of names to follow.
    pub fn prompt(self, text: impl Into<String>) -> Self {
        Self(Listening { prompt: text.into(), ..self.0 })
    }
}

impl Transcriber {
    /// Loads a GGUF file, a safetensors folder or a hub name, on the fastest device.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &ModelOptions::new())
    }

    /// The same with options, of which the device, the keys' cache type and `offline` apply.
    pub fn load_with(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        options.load_to_transcribe(source.as_ref()).map(Self)
    }

    /// Starts on a WAV, AIFF, MP3, FLAC, Ogg Vorbis or M4A file, which is read as the work goes on.
    pub fn transcribe(&self, path: impl AsRef<Path>, options: &TranscribeOptions) -> Result<Transcript> {
        let path = path.as_ref();
        let unreadable = |error| Error::file(format!("{}: {error}", path.display()));
        self.start(Recording::open(path).map_err(unreadable)?, options)
    }

    /// The same for the bytes of such a file.
    pub fn transcribe_bytes(
        &self,
        bytes: impl Into<Vec<u8>>,
        options: &TranscribeOptions,
    ) -> Result<Transcript> {
        self.start(Recording::new(bytes.into()).map_err(Error::argument)?, options)
    }

    fn start(&self, recording: Recording, options: &TranscribeOptions) -> Result<Transcript> {
        let windows = self.0.transcribe(recording, &options.0).map_err(runtime_error)?;
        Ok(Transcript { windows, ready: Vec::new().into_iter() })
    }
}

impl Transcript {
    /// The code of the language, once speech has been heard.
    pub fn language(&self) -> Option<&str> {
        self.windows.language()
    }
}

impl Iterator for Transcript {
    type Item = Result<Segment>;

    fn next(&mut self) -> Option<Result<Segment>> {
        loop {
            if let Some(kvern_runtime::Segment { start, end, text, .. }) = self.ready.next() {
                return Some(Ok(Segment { start, end, text }));
            }
            match self.windows.next()? {
                Ok(segments) => self.ready = segments.into_iter(),
                Err(error) => return Some(Err(runtime_error(error))),
            }
        }
    }
}

impl fmt::Debug for Transcriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcriber").finish_non_exhaustive()
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcript").finish_non_exhaustive()
    }
}
