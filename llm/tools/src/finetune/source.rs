//! The tensors of a step's graph: the model's, their transposes, and what training has made so far.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::thread;

use kvern_files::{DeviceCopies, FileStamp, StoredTensor, TensorSource};
use kvern_models::{Model, Training};

pub(super) struct Source<'a> {
    pub model: &'a Model,
    /// The parameters, and any of the optimizer's variables.
    pub state: &'a HashMap<String, StoredTensor>,
}

impl TensorSource for Source<'_> {
    fn tensor(&self, name: &str) -> Option<StoredTensor> {
        match name.strip_suffix(Training::TRANSPOSED) {
            Some(weight) => self.model.tensor(weight).map(|weight| transposed(&weight)),
            None => self.state.get(name).cloned().or_else(|| self.model.tensor(name)),
        }
    }

    fn files(&self) -> &[Arc<FileStamp>] {
        self.model.files()
    }

    fn device_copies(&self) -> Option<&DeviceCopies> {
        self.model.device_copies()
    }
}

/// Each panel of a block's worth of rows becomes one block in every row of the result.
fn transposed(weight: &StoredTensor) -> StoredTensor {
    let (dtype, [rows, columns]) = (Training::TRANSPOSED_TYPE, [weight.shape[0], weight.shape[1]]);
    let (block_len, block_bytes) = (dtype.block_len(), dtype.block_bytes());
    let (panels, panel_bytes) = (rows / block_len, weight.data.len() / rows * block_len);
    let blocks_of = |panel: &[u8]| {
        let values = weight.dtype.decode_to_vec(panel);
        let turned = (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied());
        dtype.encode_to_vec(&Vec::from_iter(turned))
    };
    let share = panels.div_ceil(thread::available_parallelism().map_or(1, NonZero::get));
    let encoded: Vec<Vec<u8>> = thread::scope(|scope| {
        let start =
            |part| scope.spawn(move || Vec::from_iter(<[u8]>::chunks(part, panel_bytes).map(blocks_of)));
        let threads = Vec::from_iter(weight.data.chunks(share * panel_bytes).map(start));
        threads.into_iter().flat_map(|thread| thread.join().expect("encoding does not panic")).collect()
    });
    weight.data.release();
    let mut data = Vec::with_capacity(columns * panels * block_bytes);
    for column in 0..columns {
        for panel in &encoded {
            data.extend_from_slice(&panel[column * block_bytes..][..block_bytes]);
        }
    }
    StoredTensor { dtype, shape: vec![columns, rows], data: data.into() }
}
