//! A grid whose entries take 16 bits each, so that permutes can look up 32 at once.
//!
//! An entry's high half is folded into the bits that its low half leaves free. Four columns leave every other nibble,
//! and eight have digits of only two bits.

use kvern_quant::formats::codebook::Grid;

use crate::simd::Isa;

/// The entries of the longest grid.
const LONGEST: usize = 2048;

pub struct ShortGrid {
    entries: [u16; LONGEST],
    len: usize,
    /// The bits of a half that hold digits, which are half of them, and the distance to the free ones.
    used: u32,
    gap: usize,
}

impl ShortGrid {
    pub const fn of(grid: &Grid) -> Self {
        let (used, gap) = if grid.width == 4 { (0x0f0f, 4) } else { (0x3333, 2) };
        let (mut entries, mut len) = ([0; LONGEST], 0);
        while len < grid.entries.len() {
            let entry = grid.entries[len];
            assert!(entry & !(used << 16 | used) == 0);
            entries[len] = (entry | entry >> (16 - gap)) as u16;
            len += 1;
        }
        Self { entries, len, used, gap }
    }

    /// The entries that the low halves of `pairs` pick, and those that the high halves do.
    #[inline(always)]
    pub fn look_up<I: Isa>(&self, isa: I, pairs: I::Ints) -> [I::Ints; 2] {
        let found = isa.permute_halves(&self.entries[..self.len], pairs);
        let (low, high) = (isa.splat_int(self.used as i32), isa.splat_int((self.used << 16) as i32));
        [
            isa.xor(isa.and(found, low), isa.and(isa.shift_left(found, 16 - self.gap), high)),
            isa.xor(
                isa.and(isa.shift_right(found, 16), low),
                isa.and(isa.shift_right(found, self.gap), high),
            ),
        ]
    }
}
