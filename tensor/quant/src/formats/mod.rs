//! One file a format, and the arithmetic that formats share.

pub mod codebook;
pub mod f8_e4m3;
pub mod iq4_nl;
pub mod iq4_xs;
pub mod mxfp4;
pub mod nvfp4;
pub mod q1_0;
pub mod q2_0;
pub mod q2_k;
pub mod q3_k;
pub mod q4_0;
pub mod q4_1;
pub mod q4_k;
pub mod q5_0;
pub mod q5_1;
pub mod q5_k;
pub mod q6_k;
pub(crate) mod q8_0;
pub(crate) mod scalar;
mod sub_scales;

use half::f16;

use crate::fit::Effort;

/// A format's sizes, and its functions over any number of blocks. `encode` is given zeroed bytes.
pub(crate) struct Codec {
    pub block_len: usize,
    pub block_bytes: usize,
    pub decode: fn(&[u8], &mut [f32]),
    pub encode: fn(&[f32], Effort, &mut [u8]),
}

/// Makes a [`Codec`] from a decoder of one block, and either an encoder of one or a grid and a packer. A `weighted`
/// encoder is also told what each value's error counts for.
macro_rules! codec {
    ($len:literal values in $bytes:literal bytes, $decode:expr; weighted $encode:expr) => {
        $crate::formats::Codec {
            encode: |values, effort, bytes| {
                let blocks = values.as_chunks::<$len>().0.iter().zip(bytes.as_chunks_mut().0);
                for (index, (values, block)) in blocks.enumerate() {
                    $encode(&$crate::fit::Weighted::new(values, effort, index), block);
                }
            },
            ..codec!($len values in $bytes bytes, $decode, |_, _| {})
        }
    };
    ($len:literal values in $bytes:literal bytes, $decode:expr, $grid:expr, $pack:expr) => {
        $crate::formats::Codec {
            encode: |values, effort, bytes| $grid.encode::<$bytes>(values, effort, bytes, $pack),
            ..codec!($len values in $bytes bytes, $decode, |_, _| {})
        }
    };
    ($len:literal values in $bytes:literal bytes, $decode:expr, $encode:expr) => {
        $crate::formats::Codec {
            block_len: $len,
            block_bytes: $bytes,
            decode: |bytes, values| {
                let decode: fn(&[u8; $bytes], &mut [f32; $len]) = $decode;
                bytes.as_chunks().0.iter().zip(values.as_chunks_mut().0).for_each(|(b, v)| decode(b, v));
            },
            encode: |values, _, bytes| {
                let encode: fn(&[f32; $len], &mut [u8; $bytes]) = $encode;
                values.as_chunks().0.iter().zip(bytes.as_chunks_mut().0).for_each(|(v, b)| encode(v, b));
            },
        }
    };
}
use codec;

fn read_scale(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).to_f32()
}

fn write_scale(block: &mut [u8], at: usize, scale: f32) {
    block[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
}

/// The value of largest magnitude, with its sign. NaN ranks highest.
pub(crate) fn extreme(values: &[f32]) -> f32 {
    values
        .iter()
        .fold(0.0, |best, &value| if value.abs().to_bits() > best.abs().to_bits() { value } else { best })
}

/// The multiple of `step` in `low..=high` that is nearest to `value`.
fn nearest(value: f32, step: f32, low: i32, high: i32) -> i32 {
    if step == 0.0 { 0 } else { ((value / step).round() as i32).clamp(low, high) }
}

/// Where `width` bits of each element lie: `stride` consecutive elements take consecutive bytes, and
/// the elements after them take the next bits of the same bytes until those are full.
#[derive(Clone, Copy)]
pub struct BitPlane {
    /// The plane's first byte in a block.
    pub start: usize,
    /// The bits of each element.
    pub width: usize,
    /// The bytes that consecutive elements are spread over.
    pub stride: usize,
}

impl BitPlane {
    /// The byte of a block that holds an element, and the position of its lowest bit there.
    #[inline(always)]
    pub fn locate(self, element: usize) -> (usize, usize) {
        let (layer, layers_per_byte) = (element / self.stride, 8 / self.width);
        let byte = self.start + layer / layers_per_byte * self.stride + element % self.stride;
        (byte, layer % layers_per_byte * self.width)
    }

    fn get(self, block: &[u8], element: usize) -> i32 {
        let (byte, shift) = self.locate(element);
        i32::from(block[byte] >> shift) & ((1 << self.width) - 1)
    }

    fn set(self, block: &mut [u8], element: usize, bits: i32) {
        let (byte, shift) = self.locate(element);
        block[byte] |= ((bits & ((1 << self.width) - 1)) << shift) as u8;
    }

    /// Stores the `bits` of each of `numbers`, which fill the plane.
    #[inline(always)]
    fn fill(self, block: &mut [u8], numbers: &[i8], bits: impl Fn(i8) -> i8) {
        let (layers, mask) = (8 / self.width, (1 << self.width) - 1);
        let rows = block[self.start..].chunks_exact_mut(self.stride);
        for (bytes, numbers) in rows.zip(numbers.chunks_exact(layers * self.stride)) {
            for (index, byte) in bytes.iter_mut().enumerate() {
                let field =
                    |layer| (bits(numbers[layer * self.stride + index]) as u8 & mask) << (layer * self.width);
                *byte = (0..layers).fold(0, |byte, layer| byte | field(layer));
            }
        }
    }
}
