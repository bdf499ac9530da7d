//! Puts together what a checkpoint stores in pieces: experts saved one by one, and FP8 or MXFP4 and their scales.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use kvern_files::TensorEntry;

use super::fp8;
use super::json::Json;
use super::quantisation::Quantisation;
use crate::error::{Fault, invalid};
use crate::tensor::LazyTensor;

/// The bytes that hold the 32 four-bit values of an MXFP4 block.
const NIBBLE_BYTES: usize = 16;

/// Widens FP8 with its scales, stacks `experts.N.x` as `experts.x`, and joins `x_blocks` and `x_scales` as the former.
pub(super) fn assemble<'a>(
    entries: impl Iterator<Item = &'a TensorEntry>,
    config: &Json,
) -> Result<Vec<LazyTensor>, Fault> {
    let pieces = fp8::widen_all(entries, Quantisation::read(config)?)?;
    let pieces: IndexMap<&str, &LazyTensor> =
        pieces.iter().map(|piece| (&*piece.entry.name, piece)).collect();
    let partner =
        |name: &str, own: &str, other: &str| pieces.get(&*format!("{}{other}", name.strip_suffix(own)?));
    let mut experts: IndexMap<String, BTreeMap<usize, &LazyTensor>> = IndexMap::new();
    let mut tensors = Vec::new();
    for (name, &piece) in &pieces {
        if piece.entry.shape.contains(&0) {
            return invalid!("tensor {} is empty", name.escape_debug());
        } else if let Some((stack, number)) = expert(name) {
            experts.entry(stack).or_default().insert(number, piece);
        } else if let Some(scales) = partner(name, "_blocks", "_scales") {
            tensors.push(mxfp4(&piece.entry, &scales.entry)?);
        } else if partner(name, "_scales", "_blocks").is_none() {
            tensors.push(piece.clone());
        }
    }
    for (name, parts) in experts {
        tensors.push(stack(name, &parts)?);
    }
    Ok(tensors)
}

/// The name of the stack that a tensor belongs in, and its place there.
fn expert(name: &str) -> Option<(String, usize)> {
    let (layer, rest) = name.split_once(".experts.")?;
    let (number, rest) = rest.split_once('.')?;
    Some((format!("{layer}.experts.{rest}"), number.parse().ok()?))
}

fn stack(name: String, parts: &BTreeMap<usize, &LazyTensor>) -> Result<LazyTensor, Fault> {
    if let Some(missing) = (0..parts.len()).find(|number| !parts.contains_key(number)) {
        return invalid!("expert {missing} of {} is missing", name.escape_debug());
    }
    let mut stacked = LazyTensor::stack(parts.values().copied().cloned().collect())?;
    stacked.entry.name = name;
    Ok(stacked)
}

/// transformers keeps neighbouring values in a byte. GGUF has the scale first, and value `i` beside `i + 16`.
fn mxfp4(blocks: &TensorEntry, scales: &TensorEntry) -> Result<LazyTensor, Fault> {
    let are_bytes = [blocks, scales].iter().all(|part| part.type_name == "U8");
    let fits = are_bytes && blocks.shape == [&scales.shape[..], &[NIBBLE_BYTES]].concat();
    let Some((count, outer)) = scales.shape.split_last().filter(|_| fits) else {
        return invalid!("tensor {} and its scales are not MXFP4's blocks", blocks.name.escape_debug());
    };
    let (shape, scales) = ([outer, &[count * 2 * NIBBLE_BYTES]].concat(), scales.data.clone());
    Ok(LazyTensor::from(TensorEntry { type_name: "MXFP4".into(), shape, ..blocks.clone() }).then(
        move |blocks| {
            let mut joined = Vec::with_capacity(blocks.len() + scales.len());
            for (block, &scale) in blocks.as_chunks::<NIBBLE_BYTES>().0.iter().zip(scales.iter()) {
                let value = |index: usize| block[index / 2] >> (index % 2 * 4) & 15;
                joined.push(scale);
                joined.extend((0..NIBBLE_BYTES).map(|index| value(index) | value(index + NIBBLE_BYTES) << 4));
            }
            joined
        },
    ))
}
