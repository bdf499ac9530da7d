//! Rounded activations times a band of quantised weights: the walk over chunks, strips and tokens.

use bytemuck::{cast, cast_slice, cast_slice_mut};

use super::scheme::Scheme;
use super::source::{Packed, Panel, Source};
use super::tile::Tile;
use super::{Task, lone};
use crate::formats::{Quantised, STRIPS, Unpacking, families::Family};
use crate::simd::{Isa, LANES, vectorised};

/// The tokens in a full tile.
const HEIGHT: usize = 4;
/// From this many tokens on, unpacking once repays the trip through a panel.
const PANEL_TOKENS: usize = 3 * HEIGHT;

/// One token's results for a band.
pub type Sums = [[f32; LANES]; STRIPS];

type Sweep<I> = fn(I, blocks: &[u8], records: &[i32], &mut [Sums], first_strip: usize);
type Lone<I> = fn(I, blocks: &[u8], records: &[i32], &mut Sums);
type Fill<I> = for<'p> fn(I, first_strip: usize, blocks: &[u8], panel: &'p mut [u8]) -> &'p [u8];

/// A format's routines. Those that read a panel are its family's, and so are compiled once.
struct Kernels<I> {
    /// The size of a chunk of a band.
    chunk_bytes: usize,
    /// The size of a chunk of a token's records.
    chunk_words: usize,
    /// The strips in a panel and in a full tile.
    width: usize,
    fill: Fill<I>,
    /// Full tiles from a panel.
    tiles: Sweep<I>,
    /// Full tiles from the band.
    packed_tiles: Option<Sweep<I>>,
    single: Single<I>,
}

/// What takes the tokens that fill no tile.
enum Single<I> {
    /// It covers all the strips.
    Packed(Sweep<I>),
    /// The second routine is for a token that has nothing to share a panel with.
    Panel(Sweep<I>, Lone<I>),
}

pub fn panel_len<I: Isa, F: Quantised>() -> usize {
    Scheme::<I, F::Family>::CHUNK_BLOCKS * Panel::<I, F::Family, STRIPS>::BLOCK_BYTES / size_of::<f32>()
}

pub fn multiply<I: Isa, F: Quantised>(isa: I, task: Task) {
    const { if I::MANY_REGISTERS { Kernels::of::<F, STRIPS>() } else { Kernels::of::<F, 1>() } }
        .walk(isa, task);
}

impl<I: Isa> Kernels<I> {
    const fn of<F: Quantised, const WIDTH: usize>() -> Self {
        Self {
            chunk_bytes: Scheme::<I, F::Family>::CHUNK_BLOCKS * Packed::<I, F>::BLOCK_BYTES,
            chunk_words: Scheme::<I, F::Family>::CHUNK_WORDS,
            width: WIDTH,
            fill: Panel::<I, F::Family, WIDTH>::fill::<F>,
            tiles: sweep::<I, F::Family, Panel<I, F::Family, WIDTH>, HEIGHT, WIDTH>,
            packed_tiles: match F::UNPACKING {
                Unpacking::FewTokens => Some(sweep::<I, F::Family, Packed<I, F>, HEIGHT, WIDTH>),
                _ => None,
            },
            single: match F::UNPACKING {
                Unpacking::LoneToken => Single::Panel(
                    sweep::<I, F::Family, Panel<I, F::Family, WIDTH>, 1, WIDTH>,
                    lone::sweep::<I, F>,
                ),
                _ => Single::Packed(sweep::<I, F::Family, Packed<I, F>, 1, STRIPS>),
            },
        }
    }

    #[inline(never)]
    fn walk(&self, isa: I, Task { band, input, shape, tokens, sums, panel }: Task) {
        let (words, panel) = (self.chunk_words, cast_slice_mut(panel));
        let input_chunks = cast_slice::<u8, i32>(input).chunks(shape[0] * words);
        sums.fill(0.0);
        let (tiled, rest) = cast_slice_mut(sums).split_at_mut(tokens.len() / HEIGHT * HEIGHT);
        let packed_tiles = self.packed_tiles.filter(|_| tiled.len() < PANEL_TOKENS);
        for (blocks, records) in band.chunks(self.chunk_bytes).zip(input_chunks) {
            let (tiled_records, other_records) =
                records[tokens.start * words..].split_at(tiled.len() * words);
            if let (Single::Panel(_, lone), 1) = (&self.single, tokens.len()) {
                lone(isa, blocks, other_records, &mut rest[0]);
                continue;
            }
            for strip in (0..STRIPS).step_by(self.width) {
                match (&self.single, packed_tiles) {
                    (Single::Panel(single, _), _) => {
                        let blocks = (self.fill)(isa, strip, blocks, panel);
                        (self.tiles)(isa, blocks, tiled_records, tiled, strip);
                        single(isa, blocks, other_records, rest, strip);
                    }
                    _ if tiled.is_empty() => {}
                    (_, Some(tiles)) => tiles(isa, blocks, tiled_records, tiled, strip),
                    (_, None) => {
                        (self.tiles)(isa, (self.fill)(isa, strip, blocks, panel), tiled_records, tiled, strip)
                    }
                }
            }
            if let Single::Packed(single) = self.single {
                single(isa, blocks, other_records, rest, 0);
            }
        }
    }
}

/// Adds one chunk to the sums of `WIDTH` strips, `TOKENS` tokens at a time.
fn sweep<I: Isa, K: Family, S: Source<I>, const TOKENS: usize, const WIDTH: usize>(
    isa: I,
    blocks: &[u8],
    records: &[i32],
    sums: &mut [Sums],
    first_strip: usize,
) {
    vectorised!(isa, {
        // This changes nothing, but tells the compiler that no load needs a bounds check.
        let first_strip = first_strip.min(STRIPS - WIDTH);
        let records = records.chunks_exact(TOKENS * Scheme::<I, K>::CHUNK_WORDS);
        for (sums, records) in sums.as_chunks_mut::<TOKENS>().0.iter_mut().zip(records) {
            let mut results = [[isa.splat(0.0); WIDTH]; TOKENS];
            for token in 0..TOKENS {
                for strip in 0..WIDTH {
                    results[token][strip] = cast(sums[token][first_strip + strip]);
                }
            }
            for (block, index) in blocks.chunks_exact(S::BLOCK_BYTES).zip(0..Scheme::<I, K>::CHUNK_BLOCKS) {
                Tile::<I, K, S, TOKENS, WIDTH>::new(isa, block, first_strip, records, index)
                    .add_to(&mut results);
            }
            for token in 0..TOKENS {
                for strip in 0..WIDTH {
                    sums[token][first_strip + strip] = cast(results[token][strip]);
                }
            }
        }
    });
}
