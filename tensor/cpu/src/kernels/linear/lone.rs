//! One token times a panel of a codebook format: each quad is summed as soon as it has been looked up.
//!
//! The sums are those of a [`MicroKernel`](super::micro_kernel::MicroKernel), and so are the results.

use bytemuck::cast;

use super::quantised::Sums;
use super::scheme::Scheme;
use super::source::{Packed, Source};
use crate::formats::{Quantised, TILES, Tile, families::Family};
use crate::simd::{Isa, vectorised};

/// Adds one chunk to the token's sums.
pub fn sweep<I: Isa, F: Quantised>(isa: I, blocks: &[u8], records: &[i32], sums: &mut Sums) {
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
    debug_assert!(!F::Family::HAS_MINIMUMS && !Scheme::<I, F::Family>::NIBBLES && Packed::<I, F>::PARTS == 1);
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
            sum = isa.dot(sum, Packed::<I, F>::summed(isa, stored, run), activations);
            if step == run_len - 1 {
                total = isa.add(total, isa.scale_sum(sum, F::sub_scale(tile, quad * 4 / F::Family::GROUP)));
            }
        },
    );
    total
}
