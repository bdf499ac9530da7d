//! Pages of Q8_0 and Q4_0. A block is 32 dimensions of one slot: a scale, then bytes or pairs of nibbles.
//!
//! Attention widens a panel's width of blocks at a time, and multiplies the result as it does `F32` pages.

use bytemuck::{cast, cast_slice};
use kvern_quant::DType;

use crate::formats::PANEL;
use crate::memory::{Pages, Role};
use crate::simd::{Isa, LANES, load, prefetch, vectorised};

const SCALE_BYTES: usize = 2;

/// A panel's width of elements.
pub type Line = [f32; PANEL];

/// Puts the blocks of one slot in their places in a head of a page.
pub fn store(role: Role, dtype: DType, page_len: usize, slot: usize, blocks: &[u8], head: &mut [u8]) {
    let size = dtype.block_bytes();
    for (index, block) in blocks.chunks_exact(size).enumerate() {
        match role {
            Role::Keys => {
                let panel = &mut head[(slot / PANEL * blocks.len() + index * size) * PANEL..];
                let (scales, lines) = panel.split_at_mut(SCALE_BYTES * PANEL);
                scales[slot % PANEL * SCALE_BYTES..][..SCALE_BYTES].copy_from_slice(&block[..SCALE_BYTES]);
                let lines = lines.chunks_exact_mut(PANEL).zip(&block[SCALE_BYTES..]);
                lines.for_each(|(line, &byte)| line[slot % PANEL] = byte);
            }
            Role::Values => head[(index * page_len + slot) * size..][..size].copy_from_slice(block),
        }
    }
}

/// Widens up to [`PANEL`] blocks to as many lines, and returns the bytes of those.
pub fn widen<'a, I: Isa>(isa: I, pages: &Pages, blocks: &[u8], lines: &'a mut [Line]) -> &'a [u8] {
    let lines = &mut lines[..blocks.len() / pages.dtype.block_bytes()];
    vectorised!(isa, {
        match (pages.role, pages.dtype) {
            (Role::Keys, DType::Q8_0) => {
                let (scales, levels) = split_keys(isa, blocks);
                for (line, bytes) in lines.iter_mut().zip(levels) {
                    prefetch(bytes, 0);
                    *line = scaled(*bytes, scales, signed);
                }
            }
            (Role::Keys, _) => {
                let ((scales, levels), (lows, highs)) = (split_keys(isa, blocks), lines.split_at_mut(LANES));
                for ((low, high), bytes) in lows.iter_mut().zip(highs).zip(levels) {
                    prefetch(bytes, 0);
                    (*low, *high) = (scaled(*bytes, scales, low_nibble), scaled(*bytes, scales, high_nibble));
                }
            }
            (Role::Values, DType::Q8_0) => {
                for (line, block) in lines.iter_mut().zip(blocks.as_chunks::<{ SCALE_BYTES + PANEL }>().0) {
                    prefetch(block, 0);
                    *line = scaled(load(block, SCALE_BYTES), cast([scale(isa, block); 2]), signed);
                }
            }
            (Role::Values, _) => {
                for (line, block) in lines.iter_mut().zip(blocks.as_chunks::<{ SCALE_BYTES + LANES }>().0) {
                    prefetch(block, 0);
                    let (bytes, scales) = (load(block, SCALE_BYTES), scale(isa, block));
                    *line = cast([scaled(bytes, scales, low_nibble), scaled(bytes, scales, high_nibble)]);
                }
            }
        }
    });
    cast_slice(lines)
}

/// The scale of each slot of a panel, and the lines of their bytes.
#[inline(always)]
fn split_keys<I: Isa>(isa: I, blocks: &[u8]) -> (Line, &[[u8; PANEL]]) {
    let [first, second]: [[u16; LANES]; 2] = load(blocks, 0);
    (cast([isa.f16_to_floats(first), isa.f16_to_floats(second)]), blocks[SCALE_BYTES * PANEL..].as_chunks().0)
}

/// A block's scale, in every lane.
#[inline(always)]
fn scale<I: Isa>(isa: I, block: &[u8]) -> [f32; LANES] {
    cast(isa.f16_to_floats([load(block, 0); LANES]))
}

#[inline(always)]
fn scaled<const N: usize>(bytes: [u8; N], mut scales: [f32; N], level: impl Fn(u8) -> i32) -> [f32; N] {
    for lane in 0..N {
        scales[lane] *= level(bytes[lane]) as f32;
    }
    scales
}

#[inline(always)]
fn signed(byte: u8) -> i32 {
    byte.cast_signed().into()
}

#[inline(always)]
fn low_nibble(byte: u8) -> i32 {
    (i32::from(byte) & 15) - 8
}

#[inline(always)]
fn high_nibble(byte: u8) -> i32 {
    (i32::from(byte) >> 4) - 8
}
