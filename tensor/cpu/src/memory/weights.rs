//! Holds each weight and constant in the forms that the graph's uses of it need, usually just one.

use std::ops::Range;
use std::sync::Arc;

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Graph, Op, Origin, Value, ValueId, View};
use kvern_plan::{Error, stored_weight};
use kvern_quant::DType;
use memmap2::MmapMut;

use super::mapping::{self, HUGE_PAGE_BYTES};
use crate::formats::{BAND, Packer};
use crate::pool::{Pool, Tiling};

/// How much of a file a thread packs before it releases those pages.
const PACKING_BYTES: usize = 1 << 20;

#[derive(Clone, Default)]
struct Forms {
    /// For products.
    packed: Option<Range<usize>>,
    /// For decoding whole rows, if there is no packed form to do that from.
    stored: Option<StoredTensor>,
    /// For views.
    floats: Option<Arc<[f32]>>,
}

pub struct Weights {
    packed: MmapMut,
    forms: Vec<Forms>,
}

/// A tensor whose rows can be decoded one at a time.
#[derive(Clone, Copy)]
pub enum Table<'a> {
    Packed(Packer, &'a [u8]),
    Stored(DType, &'a [u8]),
}

#[derive(Clone, Copy, Default)]
struct Uses {
    products: bool,
    rows: bool,
    views: bool,
}

impl Weights {
    pub fn load(graph: &Graph, source: &dyn TensorSource, pool: &mut Pool) -> Result<Self, Error> {
        let (uses, mut forms, mut end) = (uses(graph), vec![Forms::default(); graph.values().len()], 0);
        for (id, value) in graph.values().filter(|(id, _)| uses[id.0].products) {
            let start = end;
            let [matrices, rows, row_bytes] = layout(value);
            end += matrices * rows.next_multiple_of(BAND) * row_bytes;
            forms[id.0].packed = Some(start..end);
        }
        let mut packed = mapping::commit(end, "packed weights", pool)?;
        for ((_, value), (forms, uses)) in graph.values().zip(forms.iter_mut().zip(uses)) {
            match &value.origin {
                Origin::Constant(values) => forms.floats = Some(values.clone()),
                Origin::Weight => {
                    let stored = stored_weight(source, value)?;
                    forms.floats = uses.views.then(|| value.dtype.decode_to_vec(&stored.data).into());
                    if let Some(range) = forms.packed.clone() {
                        pack(&stored, layout(value), &mut packed[range], pool);
                    }
                    // Rows are decoded from the bands of a single matrix.
                    let unpacked = forms.packed.is_none() || layout(value)[0] > 1;
                    forms.stored = (uses.rows && unpacked).then_some(stored);
                }
                _ => {}
            }
        }
        Ok(Self { packed, forms })
    }

    /// The bands of a weight that a product uses.
    pub fn packed(&self, weight: ValueId) -> &[u8] {
        &self.packed[self.forms[weight.0].packed.clone().expect("a product's weight is packed")]
    }

    pub fn floats(&self, value: ValueId) -> Option<&[f32]> {
        self.forms[value.0].floats.as_deref()
    }

    /// `None` for a value that is better read as [`floats`](Self::floats), or is no weight.
    pub fn table(&self, graph: &Graph, view: &View) -> Option<Table<'_>> {
        match &self.forms[view.value.0] {
            Forms { floats: Some(_), .. } => None,
            Forms { stored: Some(stored), .. } => Some(Table::Stored(stored.dtype, &stored.data)),
            Forms { packed: Some(_), .. } => {
                Some(Table::Packed(Packer::of(graph[view.value].dtype), self.packed(view.value)))
            }
            _ => None,
        }
    }
}

impl Table<'_> {
    /// Decodes a row of `width` elements. Only a type without blocks may leave out its end.
    pub fn decode_row(self, row: usize, width: usize, values: &mut [f32]) {
        match self {
            Table::Packed(packer, bands) => (packer.decode_row)(bands, row, values),
            Table::Stored(dtype, data) => {
                let bytes = |len: usize| len / dtype.block_len() * dtype.block_bytes();
                dtype.decode(&data[bytes(row * width)..][..bytes(values.len())], values);
            }
        }
    }
}

fn uses(graph: &Graph) -> Vec<Uses> {
    let mut uses = vec![Uses::default(); graph.values().len()];
    for node in graph.nodes() {
        for (operand, view) in node.inputs.iter().enumerate() {
            let uses = &mut uses[view.value.0];
            match (node.op, operand) {
                (Op::Linear | Op::ExpertLinear, 1) => uses.products = true,
                (Op::Gather | Op::Copy, 0) if graph.is_whole(view) => uses.rows = true,
                _ => uses.views = true,
            }
        }
    }
    uses
}

/// The matrices in a product's weight, the rows in each, and the bytes in a row.
fn layout(weight: &Value) -> [usize; 3] {
    let all_rows = weight.shape.max_len() / weight.shape.columns().max();
    let rows = weight.shape[weight.shape.len() - 2].max();
    [all_rows / rows, rows, weight.max_bytes() / all_rows]
}

/// Packs in parallel and releases the file's pages on the way, so that the weights are resident once.
fn pack(stored: &StoredTensor, [matrices, rows, row_bytes]: [usize; 3], packed: &mut [u8], pool: &mut Pool) {
    let (packer, band_bytes, matrix_bytes) = (Packer::of(stored.dtype), BAND * row_bytes, rows * row_bytes);
    let tiling =
        Tiling { row_len: packed.len() / matrices, tile: [1, PACKING_BYTES.next_multiple_of(band_bytes)] };
    pool.for_each_tile(packed, tiling, |mut tile, _| {
        let (matrix, columns) = (tile.rows().start, tile.columns());
        let [start, end] =
            [columns.start, columns.end.min(matrix_bytes)].map(|at| matrix * matrix_bytes + at);
        let source = &stored.data[start..end];
        for (rows, band) in source.chunks(band_bytes).zip(tile.row(matrix).chunks_mut(band_bytes)) {
            (packer.pack_band)(rows, band);
        }
        // A fault maps its neighbours too, which brings back pages that an earlier tile released.
        stored.data.slice(start.saturating_sub(HUGE_PAGE_BYTES)..end).release();
    });
    stored.data.release();
}
