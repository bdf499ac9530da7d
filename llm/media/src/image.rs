//! A picture's file, and its decoding.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

use crate::{Error, Pixels, Size, formats};

/// A PNG, JPEG, WebP, GIF or BMP file, of which only the header has been read. Clones share its bytes.
#[derive(Clone)]
pub struct Image {
    bytes: Arc<Vec<u8>>,
    size: Size,
    digest: [u8; 32],
}

impl Image {
    /// The most bytes in a file.
    pub const MAX_BYTES: usize = 128 << 20;
    /// The most memory for its pixels, in their own depth or as RGBA: 134 million of them at 8 bits.
    pub const MAX_DECODED_BYTES: u64 = 512 << 20;

    /// Checks the format and the size.
    pub fn new(bytes: Vec<u8>) -> Result<Self, Error> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(Error::TooLarge(format!("its file is over {} MiB", Self::MAX_BYTES >> 20)));
        }
        let size = upright_size(&mut decoder(&bytes)?);
        Ok(Self { size, digest: blake3::hash(&bytes).into(), bytes: Arc::new(bytes) })
    }

    /// The same for a file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        File::open(path)?.take(Self::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Self::new(bytes)
    }

    /// Its size once it is upright.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The media type of the file, such as `image/png`.
    pub fn media_type(&self) -> &'static str {
        formats::of_image(&self.bytes).expect("its format was checked").to_mime_type()
    }

    /// A cryptographic hash of the file.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    /// Its pixels as a viewer shows them: upright, and over white. Of an animation, the first frame.
    pub fn decode(&self) -> Result<Pixels, Error> {
        let mut decoder = decoder(&self.bytes)?;
        let orientation = orientation(&mut decoder);
        let mut image = DynamicImage::ImageRgb8(over_white(DynamicImage::from_decoder(decoder)?));
        image.apply_orientation(orientation);
        Ok(Pixels::new(self.size, image.into_bytes()))
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Image {}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({} × {})", self.size.width, self.size.height)
    }
}

/// One that has read the header, and found it within the limits.
fn decoder(bytes: &[u8]) -> Result<impl ImageDecoder, Error> {
    let format = formats::of_image(bytes)?;
    if format == ImageFormat::Jpeg && !formats::is_whole_jpeg(bytes) {
        return Err(Error::Damaged("the JPEG data end early".into()));
    }
    let (mut reader, mut limits) = (ImageReader::with_format(Cursor::new(bytes), format), Limits::default());
    limits.max_alloc = Some(Image::MAX_DECODED_BYTES);
    reader.limits(limits);
    let decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    let pixel_bytes = decoder.color_type().bytes_per_pixel().max(4);
    match u64::from(width) * u64::from(height) {
        0 => Err(Error::Damaged("the picture has no pixels".into())),
        pixels if pixels > Image::MAX_DECODED_BYTES / u64::from(pixel_bytes) => Err(Error::too_much_memory()),
        _ => Ok(decoder),
    }
}

/// Viewers show a picture whose EXIF data are broken as it is stored.
fn orientation(decoder: &mut impl ImageDecoder) -> Orientation {
    decoder.orientation().unwrap_or(Orientation::NoTransforms)
}

fn upright_size(decoder: &mut impl ImageDecoder) -> Size {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let (width, height) = decoder.dimensions();
    let size = Size { width: width as usize, height: height as usize };
    let is_on_its_side =
        matches!(orientation(decoder), Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH);
    if is_on_its_side { size.transposed() } else { size }
}

/// Dropping the alpha channel would show whatever colour lies under it, which is often the black of the text.
fn over_white(image: DynamicImage) -> image::RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    image::RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        image::Rgb([red, green, blue].map(|level| ((level * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}
