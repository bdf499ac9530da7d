//! The IQ1, IQ2 and IQ3 formats, read as their [`Codebook`]s describe them.
//!
//! A grid's entry is one word with a nibble for each column, and two entries of four columns fit in the same word. So
//! eight columns get their signs at once, and nibbles pick levels.

mod short;
mod signs;

use std::ops::Range;

use bytemuck::cast;
use kvern_quant::DType;
use kvern_quant::formats::codebook::{Codebook, Field, SLICE, table};

use super::families::{Centred, Family};
use super::{Layout, Quantised, Tile, Unpacking, tile::levels_of};
use crate::simd::{Isa, LANES, Pairs, unrolled};
use short::ShortGrid;

pub trait Described: Layout {
    type Family: Family;
    const FORMAT: Codebook;
    const SHORT_GRID: &ShortGrid = &ShortGrid::of(&Self::FORMAT.grid);
}

macro_rules! described {
    ($($name:ident: $dtype:ident within $reach:literal;)*) => {$(
        #[allow(clippy::upper_case_acronyms, reason = "these are the names users know")]
        pub struct $name;

        impl Layout for $name {
            const DTYPE: DType = DType::$dtype;
            const NARROW: Range<usize> = 0..table::$dtype.first_word();

            #[inline(always)]
            fn reorder(at: usize, word: u32) -> u32 {
                signs::reorder::<Self>(at, word)
            }

            fn restore(at: usize, word: u32) -> u32 {
                signs::restore::<Self>(at, word)
            }
        }

        impl Described for $name {
            type Family = Centred<256, 16, $reach>;
            const FORMAT: Codebook = table::$dtype;
        }
    )*};
}

described! {
    IQ1S: IQ1_S within 32;
    IQ1M: IQ1_M within 32;
    IQ2XXS: IQ2_XXS within 43;
    IQ2XS: IQ2_XS within 43;
    IQ2S: IQ2_S within 43;
    IQ3XXS: IQ3_XXS within 32;
    IQ3S: IQ3_S within 32;
}

impl<F: Described> Quantised for F {
    type Family = <F as Described>::Family;
    const CENTRE: i32 = <F as Described>::Family::REACH;
    const UNPACKING: Unpacking = Unpacking::LoneToken;
    const TABLE: Option<[u8; 16]> = Some(levels_of(F::FORMAT.values(), Self::CENTRE));

    /// For a single quad. Whole blocks are far quicker through `each_quad`.
    #[inline(always)]
    fn levels<I: Isa>(tile: Tile<I>, quad: usize) -> I::Ints {
        let (isa, grid) = (tile.isa, F::FORMAT.grid);
        let (slice, column) = (quad / 8, quad % 8 * 4);
        let mut entries: [u32; LANES] = cast(index::<I, F>(tile, slice, column / grid.width));
        for entry in &mut entries {
            *entry = grid.entries[*entry as usize % grid.entries.len()];
        }
        let shift = quad % 2 * 4;
        let digits = isa.shift_right(cast(entries), if grid.width == 8 { shift } else { 0 });
        let signs = isa.shift_right(signs::of::<I, F>(tile, slice, column / 8), shift);
        isa.and(isa.xor(digits, signs), isa.splat_byte(15))
    }

    #[inline(always)]
    fn each_quad<I: Isa>(tile: Tile<I>, take: impl FnMut(usize, I::Ints)) {
        if const { F::FORMAT.grid.width == 8 } {
            unpack::<I, F, 2>(tile, take);
        } else {
            unpack::<I, F, 4>(tile, take);
        }
    }

    #[inline(always)]
    fn sub_scale<I: Isa>(tile: Tile<I>, group: usize) -> I::Ints {
        let stored = item::<I, F>(tile, F::FORMAT.sub_scales, group / 2, group % 2);
        tile.isa.multiplier(tile.join(tile.isa.splat_int(1), 1, stored), 0)
    }

    #[inline(always)]
    fn scale<I: Isa>(tile: Tile<I>, _: usize) -> I::Floats {
        let isa = tile.isa;
        let Some(nibbles) = F::FORMAT.split_scale else {
            return isa.mul(tile.half(0), isa.splat(F::FORMAT.unit));
        };
        let mut bits = isa.splat_int(0);
        for nibble in 0..4 {
            bits = tile.join(bits, 4 * nibble, item::<I, F>(tile, nibbles, nibble, 0));
        }
        let halves = cast::<_, [u32; LANES]>(bits).map(|bits| bits as u16);
        isa.mul(isa.f16_to_floats(halves), isa.splat(F::FORMAT.unit))
    }
}

/// An item of a field. The shift for the slice comes first, so that its items can share it.
#[inline(always)]
fn item<I: Isa, F: Described>(tile: Tile<I>, field: Field, slice: usize, item: usize) -> I::Ints {
    let (start, offset) = (field.start(slice), item * field.step);
    let word = tile.word(F::NARROW.end + 4 * (start / 32 + offset / 32));
    tile.lane_bits(tile.isa.shift_right(word, start % 32), offset % 32, field.width)
}

/// A slice has `PAIRS` pairs of entries.
#[inline(always)]
fn unpack<I: Isa, F: Described, const PAIRS: usize>(tile: Tile<I>, mut take: impl FnMut(usize, I::Ints)) {
    const SLICES: usize = 256 / SLICE;
    let (isa, nibbles) = (tile.isa, tile.isa.splat_byte(15));
    let is_permuted = const { F::FORMAT.grid.entries.len() <= I::PERMUTED };
    let mut pairs = Pairs::<I, SLICES, PAIRS>::new(isa, F::FORMAT.grid.entries);
    if !is_permuted {
        pairs.fill(
            isa,
            #[inline(always)]
            |slice, pair| indices::<I, F>(tile, slice, pair),
        );
    }
    for slice in 0..SLICES {
        let mut entries = [isa.splat_int(0); 2];
        unrolled!(if { I::UNROLLS }, for octet in 0..{ 4 } {
            if PAIRS == 4 || usize::is_multiple_of(octet, 2) {
                entries = if is_permuted {
                    F::SHORT_GRID.look_up(isa, indices::<I, F>(tile, slice, octet * PAIRS / 4))
                } else {
                    pairs.gather(slice, octet * PAIRS / 4)
                };
            }
            let digits = if PAIRS == 4 { tile.join(entries[0], 4, entries[1]) } else { entries[octet % 2] };
            let codes = isa.xor(digits, signs::of::<I, F>(tile, slice, octet));
            take(8 * slice + 2 * octet, isa.and(codes, nibbles));
            take(8 * slice + 2 * octet + 1, isa.and(isa.shift_right(codes, 4), nibbles));
        });
    }
}

/// The indices of a pair of entries, in the halves of each lane.
#[inline(always)]
fn indices<I: Isa, F: Described>(tile: Tile<I>, slice: usize, pair: usize) -> I::Ints {
    tile.join(index::<I, F>(tile, slice, 2 * pair), 16, index::<I, F>(tile, slice, 2 * pair + 1))
}

#[inline(always)]
fn index<I: Isa, F: Described>(tile: Tile<I>, slice: usize, entry: usize) -> I::Ints {
    let low = item::<I, F>(tile, F::FORMAT.low, slice, entry);
    match F::FORMAT.high {
        Some(high) => tile.join(low, F::FORMAT.low.width, item::<I, F>(tile, high, slice, entry)),
        None => low,
    }
}
