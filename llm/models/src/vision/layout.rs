//! How a picture becomes tiles, and those a part of a prompt.

use kvern_media::{Filter, Pixels, Size};

/// The plan for one picture, which follows from its size alone.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The sizes that the whole picture is resized to, one after the other.
    pub(super) resizes: Vec<Size>,
    pub(super) filter: Filter,
    /// The parts of the result that are encoded, in the order of their rows.
    pub tiles: Vec<Tile>,
    /// What the prompt holds. It spells the [filler](super::Markup::filler) once for each row.
    pub text: String,
}

/// A part of a picture that is encoded by itself.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    /// Its top left corner and its size in the resized picture.
    pub(super) region: ([usize; 2], Size),
    /// What that is resized to.
    pub(super) size: Size,
    /// Its rows in the prompt, as they lie on it.
    pub grid: Size,
}

impl Layout {
    /// One tile of this grid, with `cell` pixels to the side of each row.
    pub(super) fn whole(grid: Size, cell: usize, filter: Filter, text: String) -> Self {
        let size = grid.map(|len| len * cell);
        Self { resizes: vec![size], filter, tiles: vec![Tile { region: ([0, 0], size), size, grid }], text }
    }

    /// The rows of all tiles.
    pub fn rows(&self) -> usize {
        self.tiles.iter().map(|tile| tile.grid.area()).sum()
    }

    /// The picture that tiles are cut from.
    pub fn resize(&self, pixels: Pixels) -> Pixels {
        self.resizes.iter().fold(pixels, |pixels, &size| pixels.resize(size, self.filter))
    }

    /// One tile of a picture that has been [resized](Self::resize).
    pub fn cut(&self, resized: &Pixels, tile: usize) -> Pixels {
        let Tile { region: (corner, region), size, .. } = self.tiles[tile];
        resized.crop(corner, region).resize(size, self.filter)
    }
}
