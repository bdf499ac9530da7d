//! The two rates that no kernel can pass: memory's, which bounds decoding, and int8 products', which bounds prefill.

use std::hint::black_box;
use std::time::Instant;

use kvern_plan::Error;

use crate::memory::mapping;
use crate::pool::{Pool, Tiling};
use crate::simd::{Isa, VECTOR_BYTES, load, prefetch, vectorised};

/// Far more than any cache holds.
const READ_BYTES: usize = 1 << 30;
const TASK_BYTES: usize = 1 << 20;
/// The steps of a product whose operands stay in the first-level cache, and how often a task repeats it.
const STEPS: usize = 128;
const REPEATS: usize = 256;

/// What all the threads reach together, at the best of a few tries.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    /// Bytes read from memory in a second.
    pub bytes: f64,
    /// Products of two bytes that are summed in a second.
    pub products: f64,
}

pub fn measure<I: Isa>(isa: I, pool: &mut Pool) -> Result<Ceilings, Error> {
    let memory = &mut mapping::commit(READ_BYTES, "timing memory", pool)?[..];
    let (tiling, tasks) = (Tiling { row_len: TASK_BYTES, tile: [1, TASK_BYTES] }, READ_BYTES / TASK_BYTES);
    pool.for_each_tile(memory, tiling, |mut tile, _| tile.row(tile.rows().start).fill(1));
    let mut best_seconds = |work: &(dyn Fn(&[u8]) + Sync)| {
        let tries = (0..5).map(|_| {
            let started = Instant::now();
            pool.for_each_tile(memory, tiling, |mut tile, _| work(tile.row(tile.rows().start)));
            started.elapsed().as_secs_f64()
        });
        tries.fold(f64::MAX, f64::min)
    };
    // Enough sums to hide the instruction's latency, and few enough to stay in registers.
    let (multiply, tokens): (fn(I, &[u8]), _) =
        if I::MANY_REGISTERS { (multiply::<I, 6>, 6) } else { (multiply::<I, 2>, 2) };
    let products = tasks * REPEATS * STEPS * 2 * tokens * VECTOR_BYTES * if I::SQUARES { 2 } else { 1 };
    Ok(Ceilings {
        bytes: READ_BYTES as f64 / best_seconds(&|bytes| read(isa, bytes)),
        products: products as f64 / best_seconds(&|bytes| multiply(isa, bytes)),
    })
}

fn read<I: Isa>(isa: I, bytes: &[u8]) {
    vectorised!(isa, {
        let mut sum = isa.splat_int(0);
        for line in bytes.as_chunks::<VECTOR_BYTES>().0 {
            prefetch(line, 0);
            sum = isa.add(sum, load(line, 0));
        }
        black_box(sum);
    });
}

fn multiply<I: Isa, const TOKENS: usize>(isa: I, bytes: &[u8]) {
    vectorised!(isa, {
        let mut sums = [[isa.splat_int(0); 2]; TOKENS];
        for _ in 0..REPEATS {
            for step in &black_box(bytes).as_chunks::<{ 3 * VECTOR_BYTES }>().0[..STEPS] {
                for token in 0..TOKENS {
                    for tile in 0..2 {
                        let (sum, levels) = (sums[token][tile], load(step, tile * VECTOR_BYTES));
                        let words: [[i32; 2]; 2] = load(step, 2 * VECTOR_BYTES + 8 * token);
                        sums[token][tile] = match I::SQUARES {
                            true => isa.dot_squares(sum, levels, words),
                            false => isa.dot(sum, levels, isa.splat_int(words[0][0])),
                        };
                    }
                }
            }
        }
        black_box(sums);
    });
}
