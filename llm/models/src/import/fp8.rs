//! Weights in F8_E4M3, whose scales are tensors of their own: one for a whole matrix, for each row, or for each block.
//!
//! Each is widened to BF16 with its scales, as transformers does, so that nothing after this knows of FP8.

use indexmap::IndexMap;
use kvern_files::TensorEntry;
use kvern_quant::DType;
use kvern_quant::formats::mxfp4;

use super::quantisation::Quantisation;
use crate::error::{Fault, invalid, unsupported};
use crate::tensor::LazyTensor;

/// What follows a weight's name in that of its scales. Despite its name, the first multiplies too.
const SCALES: [&str; 2] = ["_scale_inv", "_scale"];
/// The endings of what other programs need to quantise activations or the cache to FP8. kvern does neither.
const ACTIVATION_SCALES: &[&str] =
    &["activation_scale", ".input_scale", ".q_scale", ".k_scale", ".v_scale", ".kv_scale", ".prob_scale"];

/// A checkpoint's tensors, with each FP8 weight widened and its scales gone.
pub(super) fn widen_all<'a>(
    entries: impl Iterator<Item = &'a TensorEntry>,
    quantisation: Quantisation,
) -> Result<Vec<LazyTensor>, Fault> {
    let entries: IndexMap<&str, &TensorEntry> = entries.map(|entry| (entry.name.as_str(), entry)).collect();
    let is_fp8 = |name: &str| entries.get(name).is_some_and(|entry| entry.dtype() == Some(DType::F8_E4M3));
    let has_fp8 = entries.keys().any(|name| is_fp8(name));
    let is_scale = |name: &str| {
        SCALES.iter().any(|ending| name.strip_suffix(ending).is_some_and(is_fp8))
            || (has_fp8 && ACTIVATION_SCALES.iter().any(|ending| name.ends_with(ending)))
    };
    let widened = |(&name, &entry): (&&str, &&TensorEntry)| {
        if !is_fp8(name) {
            return Ok(entry.clone().into());
        }
        match SCALES.map(|ending| entries.get(&*format!("{name}{ending}"))) {
            [Some(scales), None] | [None, Some(scales)] => widen(entry, scales, quantisation),
            // Model Optimizer may leave `config.json` silent.
            _ if name.ends_with(".weight_scale") => {
                unsupported!("NVFP4 in safetensors ({})", name.escape_debug())
            }
            _ => invalid!("tensor {} is FP8, so it needs one tensor of scales", name.escape_debug()),
        }
    };
    entries.iter().filter(|(name, _)| !is_scale(name)).map(widened).collect()
}

fn widen(
    weight: &TensorEntry,
    scales: &TensorEntry,
    quantisation: Quantisation,
) -> Result<LazyTensor, Fault> {
    let (Some(grid), Some(scale_at)) =
        (Grid::new(&weight.shape, &scales.shape, quantisation), reader(scales))
    else {
        return invalid!(
            "tensor {} is {} {:?}, which cannot be the scales of a weight of the shape {:?}",
            scales.name.escape_debug(),
            scales.type_name.escape_debug(),
            scales.shape,
            weight.shape
        );
    };
    let mut widened = LazyTensor::from(weight.clone()).recode(DType::BF16, move |row, values| {
        for (block, index) in values.chunks_mut(grid.spans[2]).zip(grid.first_scale(row)..) {
            let scale = scale_at(index);
            block.iter_mut().for_each(|value| *value *= scale);
        }
    })?;
    widened.was_fp8 = true;
    Ok(widened)
}

/// What gives the scale at an index, if the tensor holds floats or exponents.
fn reader(scales: &TensorEntry) -> Option<impl Fn(usize) -> f32 + use<>> {
    let float = scales.dtype().filter(|dtype| matches!(dtype, DType::F32 | DType::F16 | DType::BF16));
    let len = scales.shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis));
    let has_exponents = matches!(&*scales.type_name, "U8" | "F8_E8M0") && len == Some(scales.data.len());
    let data = scales.data.clone();
    (float.is_some() || has_exponents).then_some(move |index: usize| {
        // MXFP4's powers are halved.
        let Some(dtype) = float else { return 2.0 * mxfp4::scale(data[index]) };
        let (size, mut scale) = (dtype.block_bytes(), [0.0]);
        dtype.decode(&data[index * size..][..size], &mut scale);
        scale[0]
    })
}

/// How scales cover a weight. Each array is for its matrices, its rows and its columns.
struct Grid {
    lens: [usize; 3],
    /// The scales along each axis.
    counts: [usize; 3],
    /// How much of each axis a scale covers. The last may cover less.
    spans: [usize; 3],
}

impl Grid {
    fn new(weight: &[usize], scales: &[usize], quantisation: Quantisation) -> Option<Self> {
        let as_stack = |shape: &[usize]| match *shape {
            [rows, columns] => Some([1, rows, columns]),
            _ => shape.try_into().ok(),
        };
        let lens = as_stack(weight)?;
        let counts = match (scales, weight.len()) {
            _ if scales.iter().all(|&count| count == 1) => [1; 3],
            (&[rows], 2) => [1, rows, 1],
            (&[matrices], 3) => [matrices, 1, 1],
            // Model Optimizer keeps an axis for what lies within a block.
            (&[rows, 1, columns, 1], 2) => [1, rows, columns],
            (_, rank) if rank == scales.len() => as_stack(scales)?,
            _ => return None,
        };
        let [rows, columns] = quantisation.block.unwrap_or([1; 2]);
        let span = |axis: usize, block: usize| match (lens[axis], counts[axis]) {
            (0, _) => None,
            (len, count) if block > 0 && len.div_ceil(block) == count => Some(block),
            (len, count) => len.is_multiple_of(count).then(|| len / count),
        };
        Some(Self { lens, counts, spans: [span(0, 1)?, span(1, rows)?, span(2, columns)?] })
    }

    /// The index of the scale that a row starts with. Rows are counted through all the matrices.
    fn first_scale(&self, row: usize) -> usize {
        let (matrix, row) = (row / self.lens[1], row % self.lens[1]);
        (matrix / self.spans[0] * self.counts[1] + row / self.spans[1]) * self.counts[2]
    }
}
