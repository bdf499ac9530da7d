//! Encodes pictures on a thread of its own, and only the tiles that the scheduler asks for.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Once, OnceLock, Weak, mpsc};
use std::task::Poll;
use std::thread::{self, JoinHandle};

use kvern_base::{failure, log};
use kvern_engine::{Embeddings, ImageEncoder};
use kvern_media::{Image, Pixels};
use kvern_models::{Layout, Projector};

use crate::Error;

/// The tiles that wait. One whose request has ended is gone by its turn, and `None` stops the thread.
type Queue = mpsc::Sender<Option<Weak<Tile>>>;

/// Dropping it waits for the tile under way.
pub(crate) struct EncoderThread {
    queue: Queue,
    thread: Option<JoinHandle<()>>,
}

/// A part of a picture, and in time its embeddings.
pub(crate) struct Tile {
    image: Image,
    layout: Arc<Layout>,
    index: usize,
    queue: Queue,
    queued: Once,
    embeddings: OnceLock<Result<Vec<f32>, String>>,
}

/// Some of a tile's rows.
pub(crate) struct TileRows {
    pub tile: Arc<Tile>,
    pub rows: Range<usize>,
}

struct Encoding {
    projector: Arc<Projector>,
    encoder: ImageEncoder,
    /// The picture that the latest tile was cut from, if it has more.
    resized: Option<(Image, Pixels)>,
}

impl EncoderThread {
    /// It calls `wake` after each tile.
    pub fn start(
        projector: Arc<Projector>,
        encoder: ImageEncoder,
        wake: impl Fn() + Send + 'static,
    ) -> Result<Self, Error> {
        let (queue, tiles): (Queue, _) = mpsc::channel();
        let mut encoding = Encoding { projector, encoder, resized: None };
        let thread = thread::Builder::new().name("encoder".into()).spawn(move || {
            for tile in tiles.iter().map_while(|tile| tile).filter_map(|tile| tile.upgrade()) {
                _ = tile.embeddings.set(failure::catch(|| encoding.encode(&tile)).flatten());
                wake();
            }
        });
        let thread = thread
            .map_err(|error| Error::Internal(format!("no thread could be started for pictures: {error}")))?;
        Ok(Self { queue, thread: Some(thread) })
    }

    /// A tile that is encoded once any of its rows are asked for.
    pub fn tile(&self, image: &Image, layout: &Arc<Layout>, index: usize) -> Arc<Tile> {
        let (image, layout, queue) = (image.clone(), layout.clone(), self.queue.clone());
        Arc::new(Tile { image, layout, index, queue, queued: Once::new(), embeddings: OnceLock::new() })
    }
}

impl Drop for EncoderThread {
    fn drop(&mut self) {
        _ = self.queue.send(None);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Encoding {
    fn encode(&mut self, Tile { image, layout, index, .. }: &Tile) -> Result<Vec<f32>, String> {
        log::debug!("encoding tile {} of {} of {image:?}", index + 1, layout.tiles.len());
        let resized = match self.resized.take() {
            Some((latest, pixels)) if latest == *image => pixels,
            _ => layout.resize(image.decode().map_err(|error| error.to_string())?),
        };
        let patches = self.projector.patches(&layout.cut(&resized, *index));
        self.resized = (index + 1 < layout.tiles.len()).then(|| (image.clone(), resized));
        self.encoder.encode(&patches).map_err(|error| error.to_string())
    }
}

impl Embeddings for TileRows {
    fn poll(&self) -> Poll<Result<&[f32], &str>> {
        let Self { tile, rows } = self;
        tile.queued.call_once(|| _ = tile.queue.send(Some(Arc::downgrade(tile))));
        let Some(outcome) = tile.embeddings.get() else { return Poll::Pending };
        let own = |all: &Vec<f32>| {
            let width = all.len() / tile.layout.tiles[tile.index].grid.area();
            rows.start * width..rows.end * width
        };
        Poll::Ready(outcome.as_ref().map(|all| &all[own(all)]).map_err(String::as_str))
    }
}

impl fmt::Debug for TileRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rows {:?} of tile {} of {:?}", self.rows, self.tile.index, self.tile.image)
    }
}
