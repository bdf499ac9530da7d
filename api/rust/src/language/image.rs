//! Pictures for a model to see.

use std::path::Path;

use crate::{Error, Result};

/// A PNG, JPEG, WebP, GIF or BMP file. Clones share its bytes.
///
/// ```no_run
/// use kvern::{GenerateOptions, Image, Message, Model};
///
/// let mut model = Model::load("HuggingFaceTB/SmolVLM-256M-Instruct")?;
/// let question = Message::user("What is this?").with_image(Image::open("photo.jpg")?);
/// for piece in model.chat(&[question], &GenerateOptions::new())? {
///     print!("{}", piece?);
/// }
/// # Ok::<(), kvern::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image(pub(super) kvern_runtime::Image);

impl Image {
    /// Reads a file, and checks its format and its size.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let image = kvern_runtime::Image::open(path);
        image.map(Self).map_err(|error| Error::file(format!("{}: {error}", path.display())))
    }

    /// The same for the bytes of such a file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        kvern_runtime::Image::new(bytes.into()).map(Self).map_err(Error::argument)
    }
}
