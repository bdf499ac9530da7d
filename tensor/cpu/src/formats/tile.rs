//! Reads the fields of 16 rows at once.

use kvern_quant::BitPlane;

use super::PANEL;
use crate::simd::{Isa, LANES, load};

/// One block of one tile. Fields are named by their [place](super::Layout::place) in a row's block.
#[derive(Clone, Copy)]
pub struct Tile<'a, I> {
    pub isa: I,
    /// The block of the whole panel.
    pub block: &'a [u8],
    pub index: usize,
    /// Which part of the block, if that has several.
    pub part: usize,
}

impl<I: Isa> Tile<'_, I> {
    /// Each row's field.
    #[inline(always)]
    pub(super) fn field<T: bytemuck::Pod>(self, at: usize) -> T {
        load(self.block, at * PANEL + self.index * size_of::<T>())
    }

    /// The fields in these bytes of a block, so that one bounds check serves them all.
    #[inline(always)]
    pub(super) fn fields(self, at: usize, len: usize) -> Self {
        Self { block: &self.block[at * PANEL..][..len * PANEL], ..self }
    }

    #[inline(always)]
    pub(super) fn half(self, at: usize) -> I::Floats {
        self.isa.f16_to_floats(self.field::<[u16; LANES]>(at))
    }

    #[inline(always)]
    pub(super) fn word(self, at: usize) -> I::Ints {
        self.field(at)
    }

    /// `width` bits of each byte of a word, from bit `shift` up.
    #[inline(always)]
    pub(super) fn bits(self, at: usize, shift: usize, width: usize) -> I::Ints {
        self.isa.and(self.isa.shift_right(self.word(at), shift), self.isa.splat_byte((1 << width) - 1))
    }

    /// `width` bits of each lane, from bit `shift` up.
    #[inline(always)]
    pub(super) fn lane_bits(self, lanes: I::Ints, shift: usize, width: usize) -> I::Ints {
        self.isa.and(self.isa.shift_right(lanes, shift), self.isa.splat_int((1 << width) - 1))
    }

    /// What a plane holds of four columns.
    #[inline(always)]
    pub(super) fn plane(self, plane: BitPlane, quad: usize) -> I::Ints {
        if plane.stride < 32 {
            let (at, shift) = plane.locate(4 * quad);
            return self.bits(at, shift, plane.width);
        }
        let (at, shift) = plane.locate(quad / 8 * 32);
        self.fields(at, 32).bits(quad % 8 * 4, shift, plane.width)
    }

    /// The same of the tile's part, which takes this many bytes of the plane.
    #[inline(always)]
    pub(super) fn part_of_plane(self, plane: BitPlane, part_bytes: usize, quad: usize) -> I::Ints {
        self.plane(BitPlane { start: plane.start + self.part * part_bytes, ..plane }, quad)
    }

    /// What a plane of low bits and one of those above hold of four columns.
    #[inline(always)]
    pub(super) fn planes(self, low: BitPlane, high: BitPlane, quad: usize) -> I::Ints {
        self.join(self.plane(low, quad), low.width, self.plane(high, quad))
    }

    /// Numbers from their low `width` bits and those above.
    #[inline(always)]
    pub(super) fn join(self, low: I::Ints, width: usize, high: I::Ints) -> I::Ints {
        self.isa.xor(low, self.isa.shift_left(high, width))
    }
}

/// The table for [`Isa::look_up`] that gives each value as a level.
pub const fn levels_of(values: [i8; 16], centre: i32) -> [u8; 16] {
    let (mut levels, mut index) = ([0; 16], 0);
    while index < 16 {
        levels[index] = (values[index] as i32 + centre) as u8;
        index += 1;
    }
    levels
}
