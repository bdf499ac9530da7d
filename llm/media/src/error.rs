//! Why a picture or a recording cannot be read.

use crate::{Image, Recording};

/// A file that cannot be read. The message does not name it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system could not read it.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is not in a format of pictures that kvern decodes. This says what it is.
    #[error("this is {0}; kvern reads PNG, JPEG, WebP, GIF and BMP")]
    ImageFormat(String),
    /// The same for sound.
    #[error("this is {0}; kvern reads WAV, AIFF, MP3, FLAC, Ogg Vorbis and M4A")]
    SoundFormat(String),
    /// A recording is past the limit.
    #[error("the recording lasts over {} hours", Recording::MAX_SECONDS / 3600)]
    TooLong,
    /// Its bytes, or what they decode to, are past a limit. This says which.
    #[error("the picture is too large: {0}")]
    TooLarge(String),
    /// Its data are wrong or end early.
    #[error("the file is damaged: {0}")]
    Damaged(String),
}

impl From<image::ImageError> for Error {
    fn from(error: image::ImageError) -> Self {
        match error {
            image::ImageError::Limits(_) => Self::too_much_memory(),
            image::ImageError::Unsupported(error) => {
                Self::ImageFormat(format!("a rare variant of its format ({error})"))
            }
            error => Self::Damaged(error.to_string().trim_end().into()),
        }
    }
}

impl From<symphonia::core::errors::Error> for Error {
    fn from(error: symphonia::core::errors::Error) -> Self {
        use symphonia::core::errors::Error::{IoError, Unsupported};
        match error {
            IoError(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                Self::Damaged("it ends early".into())
            }
            IoError(error) => Self::Io(error),
            Unsupported(feature) => Self::SoundFormat(format!("a rare variant of its format ({feature})")),
            error => Self::Damaged(error.to_string()),
        }
    }
}

impl Error {
    pub(crate) fn too_much_memory() -> Self {
        Self::TooLarge(format!("it would take over {} MiB to decode", Image::MAX_DECODED_BYTES >> 20))
    }
}
