//! One token times the panels of a task: nothing is shared, so weights are summed as soon as they are unpacked.
//!
//! The sums are those of any [`MicroKernel`], and so are the results.

use bytemuck::{Zeroable, cast};

use super::micro_kernel::MicroKernel;
use super::quantised::Sums;
use super::scheme::Scheme;
use super::source::{Packed, Source};
use crate::formats::{Quantised, TILES, Tile, Unpacking, families::Family};
use crate::simd::{Isa, Stream, vectorised};

/// The most panels that any instruction set reads side by side.
const MOST: usize = 4;
/// The fewest bytes that each asks for ahead. Fewer are better, since the hardware has then begun to fetch them.
const LEAST_LEAD: usize = 640;
/// What they all ask for ahead must stay in the first-level cache.
const ALL_LEADS: usize = 14 << 10;

pub type Kernel<'a, I, F> = MicroKernel<'a, I, <F as Quantised>::Family, Packed<I, F>, 1, TILES>;

/// How far ahead each of several panels is asked for.
pub const fn lead<F: Quantised>() -> usize {
    if F::LEAD > LEAST_LEAD { F::LEAD } else { LEAST_LEAD }
}

/// How many panels are read side by side.
pub fn panels<I: Isa, F: Quantised>() -> usize {
    match F::UNPACKING {
        Unpacking::LoneToken => 1,
        _ => (ALL_LEADS / lead::<F>()).clamp(1, I::STREAMS),
    }
}

/// The same chunk of some panels.
#[derive(Clone, Copy)]
pub struct Chunks<'a> {
    /// From the start of the first to the end of the last.
    pub bytes: &'a [u8],
    /// The size of each, and the distance from one to the next.
    pub len: usize,
    pub stride: usize,
}

impl<'a> Chunks<'a> {
    #[inline(always)]
    pub fn of(self, panel: usize) -> &'a [u8] {
        &self.bytes[panel * self.stride..][..self.len]
    }
}

/// Adds one chunk to each panel's sums. The panels take turns slice by slice, so that all their streams keep moving.
pub fn sweep<I: Isa, F: Quantised>(
    isa: I,
    chunks: Chunks,
    records: &[i32],
    sums: &mut [Sums],
    stream: &mut Stream,
) {
    vectorised!(isa, {
        let (panels, mut ahead) = (if I::STREAMS == 1 { 1 } else { sums.len().min(MOST) }, *stream);
        let mut results: [[[I::Floats; TILES]; 1]; MOST] = Zeroable::zeroed();
        for panel in 0..panels {
            results[panel] = cast(sums[panel]);
        }
        let (block_bytes, parts) = (Packed::<I, F>::BLOCK_BYTES, Packed::<I, F>::PARTS);
        for index in 0..(chunks.len / block_bytes * parts).min(Scheme::<I, F::Family>::CHUNK_BLOCKS) {
            let mut totals: [[[I::Ints; TILES]; 1]; MOST] = Zeroable::zeroed();
            let blocks = &chunks.bytes[index / parts * block_bytes..];
            for slice in 0..Kernel::<I, F>::SLICES {
                for panel in 0..panels {
                    let kernel = Kernel::<I, F>::new(
                        isa,
                        &blocks[panel * chunks.stride..][..block_bytes],
                        0,
                        records,
                        index,
                    );
                    let mut total =
                        if Kernel::<I, F>::SLICES == 1 { Zeroable::zeroed() } else { totals[panel] };
                    kernel.add_slice(slice, &mut total, &mut ahead.beside(panel * chunks.stride));
                    if slice == Kernel::<I, F>::SLICES - 1 {
                        kernel.finish(&total, &mut results[panel]);
                    } else {
                        totals[panel] = total;
                    }
                }
                ahead.skip(Kernel::<I, F>::REQUESTS / Kernel::<I, F>::SLICES);
            }
        }
        for panel in 0..panels {
            sums[panel] = cast(results[panel]);
        }
        *stream = ahead;
    });
}

/// The same for one panel of a codebook format, whose look-ups are made for a whole block at once.
pub fn look_up<I: Isa, F: Quantised>(
    isa: I,
    chunks: Chunks,
    records: &[i32],
    sums: &mut [Sums],
    _: &mut Stream,
) {
    let (blocks, sums) = (chunks.of(0), &mut sums[0]);
    vectorised!(isa, {
        let records = records.chunks_exact(Scheme::<I, F::Family>::RECORD_WORDS);
        for (block, record) in blocks.chunks_exact(Packed::<I, F>::BLOCK_BYTES).zip(records) {
            for index in 0..TILES {
                let tile = Tile { isa, block, index, part: 0 };
                let product = isa.mul(isa.ints_to_floats(total::<I, F>(tile, record)), F::scale(tile, 0));
                sums[index] = cast(isa.mul_add(product, cast(isa.splat_int(record[0])), cast(sums[index])));
            }
        }
    });
}

#[inline(always)]
fn total<I: Isa, F: Quantised>(tile: Tile<I>, record: &[i32]) -> I::Ints {
    debug_assert!(!F::Family::HAS_MINIMUMS && Packed::<I, F>::PARTS == 1);
    let (isa, run_len) = (tile.isa, Scheme::<I, F::Family>::RUN_LEN);
    let (mut sum, mut total) = (isa.splat_int(0), isa.splat_int(0));
    F::each_quad(
        tile,
        #[inline(always)]
        |quad, stored| {
            Packed::<I, F>::look_ahead_of_quad(tile, quad);
            let (run, step) = (quad / run_len, quad % run_len);
            if step == 0 {
                sum = isa.splat_int(record[1 + run]);
            }
            let activations = isa.splat_int(record[1 + Scheme::<I, F::Family>::CORRECTIONS + quad]);
            sum = isa.dot(sum, Packed::<I, F>::summed(isa, stored), activations);
            if step == run_len - 1 {
                total = isa.add(total, isa.scale_sum(sum, F::sub_scale(tile, quad * 4 / F::Family::GROUP)));
            }
        },
    );
    total
}
