//! Speech to text.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use kvern::{TranscribeOptions, Transcriber};

use crate::handle::{create, free};
use crate::model::{kvern_model_options, read_model_options};
use crate::pointers::{array, file_path, given, optional_text};
use crate::sized::{self, Growing};
use crate::status::{Failure, guard, kvern_status};

/// A Whisper model. Any number of threads may use it at once, and they take turns.
pub struct kvern_transcriber(Transcriber);

/// What to transcribe, and how: `kvern_recording recording = {.size = sizeof recording, .path = "talk.mp3"};`
///
/// Give `path` or `data`, for a WAV, AIFF, MP3, FLAC, Ogg Vorbis or M4A file.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_recording {
    pub size: usize,
    pub path: *const c_char,
    pub data: *const u8,
    pub data_len: usize,
    /// The code of what is spoken, such as "de". NULL detects it.
    pub language: *const c_char,
    /// Unless this is 0, the text is English, whatever is spoken.
    pub translate: i32,
    /// A text whose style and spelling of names to follow, or NULL.
    pub prompt: *const c_char,
}

// SAFETY: it has only integers and raw pointers, and ends with a pointer.
unsafe impl Growing for kvern_recording {
    const DEFAULT: Self = Self {
        size: 0,
        path: ptr::null(),
        data: ptr::null(),
        data_len: 0,
        language: ptr::null(),
        translate: 0,
        prompt: ptr::null(),
    };
}

/// A stretch of speech. It and all that it points to last for the callback, and later versions may add fields.
#[repr(C)]
pub struct kvern_segment {
    /// In seconds, like `end`.
    pub start: f64,
    pub end: f64,
    /// `len` bytes and a NUL, with any space that parts them from the segment before.
    pub text: *const c_char,
    pub len: usize,
    /// The code of what is spoken.
    pub language: *const c_char,
}

/// Takes a segment, on the caller's thread. Returning false cancels the rest.
pub type kvern_segment_callback =
    Option<unsafe extern "C" fn(segment: *const kvern_segment, user_data: *mut c_void) -> bool>;

/// Loads a GGUF file, a safetensors folder or a hub name. `options` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_transcriber_load(
    source: *const c_char,
    options: *const kvern_model_options,
    transcriber: Option<&mut MaybeUninit<*mut kvern_transcriber>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    create(transcriber, || unsafe {
        let options = read_model_options(options)?;
        Ok(kvern_transcriber(Transcriber::load_with(file_path(source, "source")?, &options)?))
    })
}

/// Gives each segment of a recording to `callback`, and returns at its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_transcriber_transcribe(
    transcriber: Option<&kvern_transcriber>,
    recording: *const kvern_recording,
    callback: kvern_segment_callback,
    user_data: *mut c_void,
) -> kvern_status {
    // SAFETY: by the header's rules, and each segment outlives its call.
    guard(|| unsafe {
        let (transcriber, callback) = (&given(transcriber, "transcriber")?.0, given(callback, "callback")?);
        let wanted = sized::read(recording, "recording")?;
        let options = TranscribeOptions::new()
            .language(optional_text(wanted.language, "language")?.unwrap_or("auto"))
            .translate(wanted.translate != 0)
            .prompt(optional_text(wanted.prompt, "prompt")?.unwrap_or_default());
        let mut transcript = match (wanted.path.is_null(), array(wanted.data, wanted.data_len, "data")?) {
            (false, []) => transcriber.transcribe(file_path(wanted.path, "path")?, &options)?,
            (true, data @ [_, ..]) => transcriber.transcribe_bytes(data, &options)?,
            _ => return Err(Failure::argument("a recording must have exactly one of path and data")),
        };
        while let Some(segment) = transcript.next().transpose()? {
            let text = format!("{}\0", segment.text);
            let language = format!("{}\0", transcript.language().unwrap_or_default());
            let segment = kvern_segment {
                start: segment.start,
                end: segment.end,
                text: text.as_ptr().cast(),
                len: segment.text.len(),
                language: language.as_ptr().cast(),
            };
            if !callback(&segment, user_data) {
                break;
            }
        }
        Ok(())
    })
}

/// Frees the transcriber.
#[unsafe(no_mangle)]
pub extern "C" fn kvern_transcriber_free(transcriber: Option<Box<kvern_transcriber>>) {
    free(transcriber);
}
