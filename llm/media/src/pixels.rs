//! Decoded pictures, cropped and resampled.

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};

const CHANNELS: usize = 3;

/// A width and a height.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// From left to right.
    pub width: usize,
    /// From top to bottom.
    pub height: usize,
}

/// How to resample. Each widens its support to shrink a picture, as Pillow's filter of that name does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// The Catmull-Rom spline.
    Bicubic,
    /// A windowed sinc of three lobes.
    Lanczos,
}

/// A picture as rows of red, green and blue bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pixels {
    size: Size,
    bytes: Vec<u8>,
}

impl Size {
    /// The same along both axes.
    pub fn square(side: usize) -> Self {
        Self { width: side, height: side }
    }

    /// The width times the height.
    pub fn area(self) -> usize {
        self.width * self.height
    }

    /// With its axes swapped.
    pub fn transposed(self) -> Self {
        Self { width: self.height, height: self.width }
    }

    /// With the same change to both sides.
    pub fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self { width: change(self.width), height: change(self.height) }
    }
}

impl Pixels {
    pub(crate) fn new(size: Size, bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len(), size.area() * CHANNELS);
        Self { size, bytes }
    }

    /// Its size.
    pub fn size(&self) -> Size {
        self.size
    }

    /// One row, counted from the top.
    pub fn row(&self, y: usize) -> &[[u8; CHANNELS]] {
        &self.bytes.as_chunks().0[y * self.size.width..][..self.size.width]
    }

    /// The part of this size whose top left corner is at `[x, y]`. It must lie inside.
    pub fn crop(&self, [x, y]: [usize; 2], size: Size) -> Self {
        let rows = (y..y + size.height).map(|y| self.row(y)[x..x + size.width].as_flattened());
        Self::new(size, Vec::from_iter(rows).concat())
    }

    /// Stretched to another size, which must have pixels.
    pub fn resize(self, size: Size, filter: Filter) -> Self {
        // Each pass rounds and clips, so their order shows. Pillow's is the width first, but a tall sliver would then
        // take gigabytes.
        let widened = Size { width: size.width, ..self.size };
        let is_small = widened.area() <= (self.size.area() + size.area()).max(1 << 26);
        let halfway = if is_small { widened } else { Size { height: size.height, ..self.size } };
        self.resample(halfway, filter).resample(size, filter)
    }

    fn resample(self, size: Size, filter: Filter) -> Self {
        if size == self.size {
            return self;
        }
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(match filter {
            Filter::Bilinear => FilterType::Bilinear,
            Filter::Bicubic => FilterType::CatmullRom,
            Filter::Lanczos => FilterType::Lanczos3,
        }));
        let (Size { width, height }, mut bytes) = (self.size, vec![0; size.area() * CHANNELS]);
        let source = TypedImageRef::<U8x3>::from_buffer(width as u32, height as u32, &self.bytes);
        let result = TypedImage::from_buffer(size.width as u32, size.height as u32, &mut bytes);
        let (source, mut result) = source.ok().zip(result.ok()).expect("the buffers have these sizes");
        Resizer::new().resize_typed(&source, &mut result, &options).expect("nothing is cropped");
        Self::new(size, bytes)
    }
}
