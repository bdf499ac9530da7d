//! Holds each weight and constant in the forms that the graph's uses of it need, usually just one.

use std::sync::Arc;

use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Graph, Op, Origin, Value, ValueId, View};
use kvern_plan::{Error, SharedWeights, stored_weight};
use kvern_quant::DType;

use super::mapping::HUGE_PAGE_BYTES;
use super::packed::{Packed, layout};
use super::panels::Panels;
use crate::formats::decode_packed_row;
use crate::pool::Pool;

#[derive(Clone, Default)]
struct Forms {
    /// For matmuls.
    packed: Option<Arc<Packed>>,
    /// For matmuls and for decoding whole rows, where no packed form serves.
    stored: Option<Arc<StoredTensor>>,
    /// For views.
    floats: Option<Arc<Vec<f32>>>,
}

pub struct Weights {
    forms: Vec<Forms>,
    unpacked_bytes: Option<usize>,
}

/// A tensor whose rows can be decoded one at a time.
#[derive(Clone, Copy)]
pub enum Table<'a> {
    Packed(DType, &'a [u8]),
    Stored(DType, &'a [u8]),
}

#[derive(Clone, Copy, Default)]
struct Uses {
    matmuls: bool,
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
        let (uses, mut forms) = (uses(graph), vec![Forms::default(); graph.values().len()]);
        let mut missing = Vec::new();
        for (id, value) in graph.values().filter(|(id, _)| uses[id.0].matmuls) {
            forms[id.0].packed = shared(source, "packed").find(value);
            missing.extend(forms[id.0].packed.is_none().then_some((id, value)));
        }
        let (ids, values): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
        let bytes: usize = values.iter().map(|value| Packed::bytes_for(value)).sum();
        let unpacked_bytes = (bytes > 0 && bytes as u64 > room()).then_some(bytes);
        if unpacked_bytes.is_none() {
            for (id, packed) in ids.into_iter().zip(Packed::all(&values, source, pool)?) {
                let bytes = packed.len();
                forms[id.0].packed = Some(shared(source, "packed").publish(&graph[id], packed, bytes));
            }
        }
        for (id, value) in graph.values() {
            match &value.origin {
                Origin::Constant(values) => forms[id.0].floats = Some(Arc::new(values.to_vec())),
                Origin::Weight => forms[id.0].complete(value, uses[id.0], source)?,
                _ => {}
            }
        }
        Ok(Self { forms, unpacked_bytes })
    }

    /// The size of the matmuls' weights, if there was no room to pack them.
    pub fn unpacked_bytes(&self) -> Option<usize> {
        self.unpacked_bytes
    }

    pub fn panels(&self, graph: &Graph, weight: ValueId) -> Panels<'_> {
        let (data, stored) = match &self.forms[weight.0] {
            Forms { packed: Some(packed), .. } => (&packed[..], None),
            Forms { stored: Some(stored), .. } => (&stored.data[..], Some(stored.dtype)),
            _ => unreachable!("a matmul's weight has one of those forms"),
        };
        let [_, rows, row_bytes] = layout(&graph[weight]);
        Panels { data, stored, rows, row_bytes }
    }

    pub fn floats(&self, value: ValueId) -> Option<&[f32]> {
        self.forms[value.0].floats.as_ref().map(|floats| &floats[..])
    }

    /// `None` for a value that is better read as [`floats`](Self::floats), or is no weight.
    pub fn table(&self, graph: &Graph, view: &View) -> Option<Table<'_>> {
        match &self.forms[view.value.0] {
            Forms { floats: Some(_), .. } => None,
            Forms { stored: Some(stored), .. } => Some(Table::Stored(stored.dtype, &stored.data)),
            Forms { packed: Some(packed), .. } => Some(Table::Packed(graph[view.value].dtype, packed)),
            _ => None,
        }
    }
}

impl Forms {
    /// Adds the forms that a weight needs beside any packed one.
    fn complete(&mut self, weight: &Value, uses: Uses, source: &dyn TensorSource) -> Result<(), Error> {
        // Rows are decoded from the panels of a single matrix.
        let needs_stored = match self.packed {
            Some(_) => uses.rows && layout(weight)[0] > 1,
            None => uses.rows || uses.matmuls,
        };
        if needs_stored {
            self.stored = Some(shared(source, "stored").find_or_make(weight, |stored| {
                // A file's pages are the system's to keep or drop.
                let bytes = if stored.data.file().is_some() { 0 } else { stored.data.len() };
                (stored, bytes)
            })?);
        }
        if uses.views {
            self.floats = Some(shared(source, "floats").find_or_make(weight, |stored| {
                let floats = stored.dtype.decode_to_vec(&stored.data);
                stored.data.release_within(HUGE_PAGE_BYTES);
                let bytes = size_of_val(&*floats);
                (floats, bytes)
            })?);
        }
        // Even a weight that nothing reads must be what the graph declared.
        if !(uses.matmuls || uses.rows || uses.views) {
            stored_weight(source, weight)?;
        }
        Ok(())
    }
}

/// Every instruction set reads the same forms, so all of a process's CPU back ends count as one device.
fn shared<'a>(source: &'a dyn TensorSource, form: &'static str) -> SharedWeights<'a> {
    SharedWeights { source, device: 0, form }
}

impl Table<'_> {
    /// Decodes a row of `width` elements. Only a type without blocks may leave out its end.
    pub fn decode_row(self, row: usize, width: usize, values: &mut [f32]) {
        match self {
            Table::Packed(dtype, panels) => decode_packed_row(dtype, panels, row, values),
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
                (Op::Linear | Op::ExpertLinear, 1) => uses.matmuls = true,
                (Op::Gather | Op::Copy, 0) if graph.is_whole(view) => uses.rows = true,
                _ => uses.views = true,
            }
        }
    }
    uses
}
