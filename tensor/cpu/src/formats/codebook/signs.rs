//! The signs of a codebook format. Kernels want each octet's in the highest bits of a word's nibbles.
//!
//! Where a slice's signs have a word of their own, packing turns it into *planes*: an octet's signs then lie
//! a nibble apart, and a shift gives those of the next. Sets of seven become running parities, whose
//! neighbours differ by each sign, the eighth included.

use super::{Described, item};
use crate::formats::Tile;
use crate::simd::Isa;

/// The nibbles that sets of seven fill. The last holds a sub-scale.
const SEVEN_NIBBLES: u32 = 0x0fff_ffff;
/// A product with this holds seven bits at shifts of 3, 10, 17 and 24, one of which is right for each.
const SPREAD: u32 = 0x0102_0408;
const HIGHEST: u32 = 0x8888_8888;

const fn has_planes<F: Described>() -> bool {
    F::FORMAT.signs.step == F::FORMAT.signs.width
}

/// Whether the word at this byte of a block is kept as planes.
#[inline(always)]
fn is_planes<F: Described>(at: usize) -> bool {
    has_planes::<F>() && (0..8).any(|slice| F::NARROW.end + F::FORMAT.signs.start(slice) / 8 == at)
}

#[inline(always)]
pub fn reorder<F: Described>(at: usize, word: u32) -> u32 {
    if !is_planes::<F>(at) {
        return word;
    }
    let width = F::FORMAT.signs.width;
    let plane = |signs: u32| ((signs & 127) * SPREAD) & HIGHEST | signs >> 7 << 31;
    let planes: u32 = (0..4).map(|octet| plane(word >> (width * octet) & ((1 << width) - 1)) >> octet).sum();
    if width == 8 {
        return planes;
    }
    let parities = [4, 8, 16].iter().fold(planes, |parities, shift| parities ^ parities << shift);
    parities & SEVEN_NIBBLES | word & !SEVEN_NIBBLES
}

pub fn restore<F: Described>(at: usize, word: u32) -> u32 {
    if !is_planes::<F>(at) {
        return word;
    }
    let width = F::FORMAT.signs.width;
    let (planes, rest) = if width == 8 { (word, 0) } else { (word ^ word << 4, word & !SEVEN_NIBBLES) };
    let sign = |octet: usize, column: usize| planes >> (column % 4 * 8 + column / 4 * 4 + 3 - octet) & 1;
    (0..4 * width).fold(rest, |word, bit| word | sign(bit / width, bit % width) << bit)
}

/// The signs of a slice's eight columns from `8 * octet`.
#[inline(always)]
pub fn of<I: Isa, F: Described>(tile: Tile<I>, slice: usize, octet: usize) -> I::Ints {
    let (isa, field, highest) = (tile.isa, F::FORMAT.signs, tile.isa.splat_int(HIGHEST as i32));
    if const { has_planes::<F>() } {
        let mut planes = tile.word(F::NARROW.end + field.start(slice) / 8);
        if field.width == 7 {
            planes = isa.xor(isa.and(planes, isa.splat_int(SEVEN_NIBBLES as i32)), isa.shift_left(planes, 4));
        }
        return isa.and(isa.shift_left(planes, octet), highest);
    }
    let stored = item::<I, F>(tile, field, slice, octet);
    if const { F::FORMAT.signs.width == 1 } {
        // Less one, a clear bit is all ones.
        return isa.xor(isa.and(isa.add(stored, isa.splat_int(-1)), highest), highest);
    }
    let seven = isa.and(isa.mul_ints(stored, isa.splat_int(SPREAD as i32)), highest);
    // This product's highest bit is their parity.
    isa.xor(seven, isa.and(isa.mul_ints(seven, isa.splat_byte(0x11)), isa.splat_int(i32::MIN)))
}
