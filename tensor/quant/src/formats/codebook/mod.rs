//! The IQ1, IQ2 and IQ3 formats, whose 256 values are entries of a fixed grid, with signs and sub-scales.
//!
//! They differ only in their grids and in where their fields lie, so each is a [`Codebook`] in
//! [`table`], from which one decoder, one encoder and a back end's kernel all work.

mod encode;
mod grids;
pub mod table;

pub use grids::Grid;
use half::f16;

use super::read_scale;

/// The values in a slice. Fields repeat from one slice to the next.
pub const SLICE: usize = 32;

/// A format whose values are `scale * unit * (2 * sub_scale + 1) * values()[code]`.
pub struct Codebook {
    /// The entries.
    pub grid: Grid,
    /// The low bits of each entry's index.
    pub low: Field,
    /// The bits above those, if any.
    pub high: Option<Field>,
    /// The signs of each eight values: a bit each, seven bits that the eighth makes even, or one for all.
    pub signs: Field,
    /// The sub-scale of each 16 values.
    pub sub_scales: Field,
    /// A power of two, which lets values be integers.
    pub unit: f32,
    /// Holds the scale's nibbles, lowest first, if the block does not start with the scale.
    pub split_scale: Option<Field>,
}

/// Where the items of a field lie, in bits from the block's first word. None crosses into another word.
#[derive(Clone, Copy)]
pub struct Field {
    start: usize,
    /// From one slice to the next.
    stride: usize,
    /// What lies unused after every second slice.
    gap: usize,
    /// From one item of a slice to the next; 0 if they are all the same.
    pub step: usize,
    /// The bits in an item.
    pub width: usize,
}

impl Field {
    /// The first bit of a slice's items.
    #[inline(always)]
    pub fn start(self, slice: usize) -> usize {
        self.start + slice * self.stride + slice / 2 * self.gap
    }

    #[inline]
    fn get(self, words: &[u8], slice: usize, item: usize) -> u32 {
        let at = self.start(slice) + item * self.step;
        u32::from_le_bytes(words.as_chunks().0[at / 32]) >> (at % 32) & ((1 << self.width) - 1)
    }

    fn set(self, words: &mut [u8], slice: usize, item: usize, bits: u32) {
        let at = self.start(slice) + item * self.step;
        let word = &mut words.as_chunks_mut().0[at / 32];
        *word = (u32::from_le_bytes(*word) | (bits & ((1 << self.width) - 1)) << (at % 32)).to_le_bytes();
    }
}

impl Codebook {
    /// The byte at which a block's words start.
    pub const fn first_word(&self) -> usize {
        if self.split_scale.is_some() { 0 } else { 2 }
    }

    /// Each field's name, and as the arguments of a shader's constructor its start, stride, gap, step and width.
    /// A field that the format lacks has none.
    pub fn field_arguments(&self) -> [(&'static str, String); 5] {
        let arguments =
            |Field { start, stride, gap, step, width }| format!("{start}, {stride}, {gap}, {step}, {width}");
        [
            ("LOW", Some(self.low)),
            ("HIGH", self.high),
            ("SIGNS", Some(self.signs)),
            ("SUB_SCALES", Some(self.sub_scales)),
            ("SPLIT_SCALE", self.split_scale),
        ]
        .map(|(name, field)| (name, field.map(arguments).unwrap_or_default()))
    }

    /// What each code stands for: a nibble of an entry, with its sign in the highest bit. A sign that
    /// eight values share does not negate them, but moves them all a little up or down.
    pub const fn values(&self) -> [i8; 16] {
        let (mut values, mut digit) = ([0; 16], 0);
        while digit < self.grid.levels.len() {
            let level = self.grid.levels[digit];
            (values[digit], values[8 + digit]) =
                if self.signs.width == 1 { (level + 1, level - 1) } else { (level, -level) };
            digit += 1;
        }
        values
    }

    #[inline(always)]
    fn decode(&self, block: &[u8], values: &mut [f32; 256]) {
        let (words, codes) = (&block[self.first_word()..], self.values());
        let scale = self.split_scale.map_or(read_scale(block, 0), |nibbles| {
            let bits: u32 = (0..4).map(|nibble| nibbles.get(words, nibble, 0) << (4 * nibble)).sum();
            f16::from_bits(bits as u16).to_f32()
        });
        for (part, values) in values.chunks_exact_mut(self.grid.width).enumerate() {
            let (slice, first) = (part * self.grid.width / SLICE, part * self.grid.width % SLICE);
            let step = scale * self.unit * (2 * self.sub_scales.get(words, slice, first / 16) + 1) as f32;
            let signs = match (self.signs.width, self.signs.get(words, slice, first / 8)) {
                (1, sign) => sign * 255,
                (7, signs) => signs | signs.count_ones() << 7,
                (_, signs) => signs,
            };
            let item = first / self.grid.width;
            let high = self.high.map_or(0, |high| high.get(words, slice, item));
            let entry =
                self.grid.entries[(high << self.low.width | self.low.get(words, slice, item)) as usize];
            for (column, value) in values.iter_mut().enumerate() {
                let code = entry >> grids::shift(column) & 7 | (signs >> (first % 8 + column) & 1) << 3;
                *value = step * f32::from(codes[code as usize]);
            }
        }
    }
}
