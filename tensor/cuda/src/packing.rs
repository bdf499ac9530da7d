//! Which weights are packed as `tiles.cu` describes, how large that makes them, and their upload.

use std::collections::HashMap;
use std::sync::Arc;

use kvern_graph::{Graph, Node, Op, Value, ValueId};
use kvern_plan::Error;
use kvern_quant::DType;

use crate::driver::{Buffer, Stream};
use crate::launch::{Launch, WARP};
use crate::source::Module;

pub const PANEL_ROWS: usize = 16;
pub const TILE_COLUMNS: usize = 128;
/// A weight goes to the card in pieces of about this size, to be packed there.
const PIECE_BYTES: usize = 16 << 20;
/// The rows and the experts that the grids and shared memory of the matmuls have room for.
const MOST_ROWS: usize = 1 << 20;
const MOST_EXPERTS: usize = 4096;

/// A packed weight: a matrix, or one for each expert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub dtype: DType,
    pub matrices: usize,
    pub rows: usize,
    columns: usize,
    /// In a lane's part of a tile.
    pub words: usize,
}

/// The weights that are multiplied, and that nothing reads in a way that tuned kernels cannot.
pub fn packable(graph: &Graph) -> HashMap<ValueId, Layout> {
    let multiplies = |node: &Node| node.op.is_weight_matmul() && node.inputs[0].strides.last() == Some(&1);
    let weights = graph.nodes().iter().filter(|node| multiplies(node)).map(|node| node.inputs[1].value);
    let mut layouts: HashMap<_, _> = weights.filter_map(|id| Some((id, Layout::of(&graph[id])?))).collect();
    for node in graph.nodes() {
        for (operand, view) in node.inputs.iter().enumerate() {
            let is_table = node.op == Op::Gather && view.shape.len() == 2 && graph.is_whole(view);
            if !(operand == 0 && is_table || operand == 1 && multiplies(node)) {
                layouts.remove(&view.value);
            }
        }
    }
    layouts
}

impl Layout {
    /// `F32` stays as it is, since those who choose it want every bit.
    fn of(weight: &Value) -> Option<Self> {
        use DType::*;
        let words = match weight.dtype {
            F16 | BF16 => 32,
            Q8_0 => 17,
            F8_E4M3 => 16,
            Q6_K => 13,
            Q5_1 => 12,
            Q5_0 | Q5_K => 11,
            Q4_1 | NVFP4 => 10,
            Q4_0 | Q4_K | MXFP4 | IQ4_NL | IQ4_XS => 9,
            Q3_K | IQ3_S => 7,
            IQ3_XXS => 6,
            Q2_0 | Q2_K | IQ2_S | IQ2_XS => 5,
            IQ2_XXS | IQ1_M => 4,
            Q1_0 | IQ1_S => 3,
            _ => return None,
        };
        let [columns, rows, matrices] =
            [0, 1, 2].map(|axis| weight.shape.iter().nth_back(axis).map_or(1, |dim| dim.max()));
        let fits = columns > 0 && (1..=MOST_ROWS).contains(&rows) && (1..=MOST_EXPERTS).contains(&matrices);
        fits.then_some(Self { dtype: weight.dtype, matrices, rows, columns, words })
    }

    fn has_block_scales(self) -> bool {
        self.dtype.block_len() == 256 && self.dtype != DType::IQ4_XS
    }

    pub fn tiles(self) -> usize {
        self.columns.div_ceil(TILE_COLUMNS)
    }

    pub fn panel_bytes(self) -> usize {
        let header = 64 + if self.has_block_scales() { 32 * self.tiles() } else { 0 };
        header.next_multiple_of(128) + self.tiles() * self.words * WARP * 4
    }

    pub fn matrix_bytes(self) -> usize {
        self.rows.div_ceil(PANEL_ROWS) * self.panel_bytes()
    }

    pub fn bytes(self) -> usize {
        self.matrices * self.matrix_bytes()
    }

    pub fn module(self) -> Module {
        Module::tuned(&["tuned/tiles", "tuned/packing"])
            .define("WEIGHT", self.dtype)
            .define("WEIGHT_BLOCK_LEN", self.dtype.block_len())
            .define("WEIGHT_BLOCK_BYTES", self.dtype.block_bytes())
            .define("WEIGHT_WORDS", self.words)
            .define("WEIGHT_HAS_BLOCK_SCALES", self.has_block_scales())
    }

    /// A launch of `gather_packed` for so many rows, without its arguments.
    pub fn gather(self, rows: usize) -> Launch {
        Launch::tuned(self.module(), "gather_packed", [(rows * self.tiles()).div_ceil(4), 1, 1], 4)
    }

    fn row_bytes(self) -> usize {
        self.columns / self.dtype.block_len() * self.dtype.block_bytes()
    }

    fn panels(self) -> usize {
        self.matrices * self.rows.div_ceil(PANEL_ROWS)
    }

    fn piece_panels(self) -> usize {
        (PIECE_BYTES / (PANEL_ROWS * self.row_bytes())).clamp(1, self.panels())
    }

    /// The room that [`upload`](Self::upload) needs for a piece.
    pub fn piece_bytes(self) -> usize {
        self.piece_panels() * PANEL_ROWS * self.row_bytes()
    }

    /// Packs a weight's blocks at `offset` in `packed`, by way of `piece`.
    pub fn upload(
        self,
        stream: &Arc<Stream>,
        blocks: &[u8],
        piece: &Buffer,
        packed: &Buffer,
        offset: usize,
    ) -> Result<(), Error> {
        assert!(offset + self.bytes() <= packed.bytes, "a weight lies within its buffer");
        let each = self.rows.div_ceil(PANEL_ROWS);
        let start = |panel: usize| (panel / each * self.rows + panel % each * PANEL_ROWS) * self.row_bytes();
        for first in (0..self.panels()).step_by(self.piece_panels()) {
            let count = self.piece_panels().min(self.panels() - first);
            piece.write(0, &blocks[start(first)..start(first + count)])?;
            let launch = Launch::plain(self.module(), "pack", count * WARP)
                .with(packed.address + (offset + first * self.panel_bytes()) as u64)
                .with(piece.address);
            let sizes = [count, first % each * PANEL_ROWS, self.rows, self.columns].map(|size| size as i32);
            // SAFETY: these are the kernel's arguments. It reads the piece's rows, and writes their panels.
            unsafe { stream.launch(sizes.into_iter().fold(launch, Launch::with)) }?;
        }
        Ok(())
    }
}
