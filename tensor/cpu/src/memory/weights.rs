//! Holds each weight and constant in the forms that the graph's uses of it need, usually just one.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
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
    /// For products and for decoding whole rows, where no packed form serves.
    stored: Option<StoredTensor>,
    /// For views.
    floats: Option<Arc<[f32]>>,
}

pub struct Weights {
    packed: MmapMut,
    forms: Vec<Forms>,
    unpacked_bytes: Option<usize>,
}

/// A product's weight: one matrix, or one for each expert.
#[derive(Clone, Copy)]
pub struct Bands<'a> {
    data: &'a [u8],
    /// What makes a band of `data`, if that is as the file has it.
    packer: Option<Packer>,
    rows: usize,
    row_bytes: usize,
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
    pub fn load(
        graph: &Graph,
        source: &dyn TensorSource,
        pool: &mut Pool,
        room: fn() -> u64,
    ) -> Result<Self, Error> {
        let (uses, mut forms, mut end) = (uses(graph), vec![Forms::default(); graph.values().len()], 0);
        for (id, value) in graph.values().filter(|(id, _)| uses[id.0].products) {
            let start = end;
            let [matrices, rows, row_bytes] = layout(value);
            end += matrices * rows.next_multiple_of(BAND) * row_bytes;
            forms[id.0].packed = Some(start..end);
        }
        let unpacked_bytes = (end > 0 && end as u64 > room()).then_some(end);
        if unpacked_bytes.is_some() {
            (forms, end) = (vec![Forms::default(); forms.len()], 0);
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
                    let needed = match forms.packed {
                        Some(_) => uses.rows && layout(value)[0] > 1,
                        None => uses.rows || uses.products,
                    };
                    forms.stored = needed.then_some(stored);
                }
                _ => {}
            }
        }
        Ok(Self { packed, forms, unpacked_bytes })
    }

    /// The size of the products' weights, if there was no room to pack them.
    pub fn unpacked_bytes(&self) -> Option<usize> {
        self.unpacked_bytes
    }

    pub fn bands(&self, graph: &Graph, weight: ValueId) -> Bands<'_> {
        let (data, packer) = match &self.forms[weight.0] {
            Forms { packed: Some(range), .. } => (&self.packed[range.clone()], None),
            Forms { stored: Some(stored), .. } => (&stored.data[..], Some(Packer::of(stored.dtype))),
            _ => unreachable!("a product's weight has one of those forms"),
        };
        let [_, rows, row_bytes] = layout(&graph[weight]);
        Bands { data, packer, rows, row_bytes }
    }

    pub fn floats(&self, value: ValueId) -> Option<&[f32]> {
        self.forms[value.0].floats.as_deref()
    }

    /// `None` for a value that is better read as [`floats`](Self::floats), or is no weight.
    pub fn table(&self, graph: &Graph, view: &View) -> Option<Table<'_>> {
        match &self.forms[view.value.0] {
            Forms { floats: Some(_), .. } => None,
            Forms { stored: Some(stored), .. } => Some(Table::Stored(stored.dtype, &stored.data)),
            Forms { packed: Some(range), .. } => {
                Some(Table::Packed(Packer::of(graph[view.value].dtype), &self.packed[range.clone()]))
            }
            _ => None,
        }
    }
}

impl<'a> Bands<'a> {
    /// The `f32`s of working memory that [`band`](Self::band) needs.
    pub fn spare_len(&self) -> usize {
        self.packer.map_or(0, |_| BAND * self.row_bytes / size_of::<f32>())
    }

    pub fn addresses(&self) -> Range<usize> {
        self.data.as_ptr().addr()..self.data.as_ptr().addr() + self.data.len()
    }

    /// The band of a matrix that starts at row `first`.
    pub fn band(&self, matrix: usize, first: usize, spare: &'a mut [f32]) -> &'a [u8] {
        let rows = |first: usize, len: usize| &self.data[first * self.row_bytes..][..len * self.row_bytes];
        let Some(packer) = self.packer else {
            return rows(matrix * self.rows.next_multiple_of(BAND) + first, BAND);
        };
        let (band, len) = (cast_slice_mut(&mut spare[..self.spare_len()]), BAND.min(self.rows - first));
        if len < BAND {
            band.fill(0);
        }
        (packer.pack_band)(rows(matrix * self.rows + first, len), band);
        band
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
