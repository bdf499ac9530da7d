//! From the pictures of a conversation to the spans of its prompt.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use kvern_engine::{Digest, MediaSpan, Salt};
use kvern_media::Image;
use kvern_models::{MediaAttention, Model, Projector};

use crate::Error;
use crate::encoding::{EncoderThread, TileRows};

/// How many pictures are remembered as intact, so that a long conversation does not decode them all on every turn.
const MAX_REMEMBERED: usize = 4096;

/// A projector that is ready to encode.
pub(crate) struct Vision {
    pub projector: Arc<Projector>,
    encoder: EncoderThread,
    intact: Mutex<HashSet<(Digest, Salt)>>,
}

impl Vision {
    pub fn new(projector: Arc<Projector>, encoder: EncoderThread) -> Self {
        Self { projector, encoder, intact: Mutex::default() }
    }

    /// Refuses a damaged picture now, and not once its answer is under way. Its pixels are not kept: they would wait
    /// in memory with every queued request, and the prefix cache may leave them unneeded.
    pub fn check(&self, images: &[Image], salt: &Salt) -> Result<(), Error> {
        let intact = || self.intact.lock().unwrap_or_else(PoisonError::into_inner);
        for (index, image) in images.iter().enumerate() {
            let key = (*image.digest(), *salt);
            if intact().contains(&key) {
                continue;
            }
            image.decode().map_err(|error| Error::Invalid(format!("picture {}: {error}", index + 1)))?;
            let mut intact = intact();
            if intact.len() == MAX_REMEMBERED {
                intact.clear();
            }
            intact.insert(key);
        }
        Ok(())
    }

    /// A span for each run of the filler in `tokens`, which hold the markup of these pictures.
    pub fn spans(&self, model: &Model, tokens: &[u32], images: &[Image]) -> Result<Vec<MediaSpan>, Error> {
        let filler = model.tokenizer().control(self.projector.markup().filler);
        let mut places = (0..tokens.len()).filter(|&at| Some(tokens[at]) == filler);
        let misfit = || {
            Error::Model("the chat template writes the token that stands for the rows of a picture".into())
        };
        let (config, mut spans) = (model.config(), Vec::new());
        for image in images {
            let layout = Arc::new(self.projector.layout(image.size()));
            for (index, grid) in layout.tiles.iter().map(|tile| tile.grid).enumerate() {
                let (tile, mut first) = (self.encoder.tile(image, &layout, index), 0);
                let own: Vec<usize> = places.by_ref().take(grid.area()).collect();
                if own.len() < grid.area() {
                    return Err(misfit());
                }
                for run in own.chunk_by(|at, next| at + 1 == *next) {
                    let digest =
                        blake3::keyed_hash(image.digest(), format!("{index} {first} {grid:?}").as_bytes());
                    spans.push(MediaSpan {
                        rows: run[0]..run[0] + run.len(),
                        embeddings: Arc::new(TileRows { tile: tile.clone(), rows: first..first + run.len() }),
                        digest: blake3::keyed_hash(self.projector.fingerprint(), digest.as_bytes()).into(),
                        grid: config.has_grid_positions.then_some([1, grid.height, grid.width]),
                        bidirectional: config.media_attention != MediaAttention::Causal,
                    });
                    first += run.len();
                }
            }
        }
        if places.next().is_some() && !images.is_empty() { Err(misfit()) } else { Ok(spans) }
    }
}
