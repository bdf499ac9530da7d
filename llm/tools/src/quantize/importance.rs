//! How much each column of a matrix counts.

use kvern_base::log;
use kvern_files::{TensorEntry, TensorSource};
use kvern_models::{Model, layer_of};

use super::{EMBEDDINGS, Role};
use crate::imatrix::Imatrix;
use crate::{Error, Planned};

/// The least that a column of the head counts for, as a share of the mean.
const HEAD_FLOOR: f32 = 0.1;

/// A number for each column of each of a tensor's matrices, if anything is known.
pub(super) fn of(
    model: &Model,
    entry: &TensorEntry,
    role: Role,
    imatrix: Option<&Imatrix>,
) -> Result<Option<Vec<f32>>, Error> {
    let [ref stack @ .., _, row_len] = *entry.shape else { return Ok(None) };
    let wanted = stack.iter().product::<usize>() * row_len;
    let measured = imatrix.and_then(|imatrix| imatrix.sums(&entry.name));
    if let Some(len) = measured.map(<[f32]>::len).filter(|&len| len != wanted) {
        let name = &entry.name;
        return Err(Error::OtherModel(format!("it has {len} numbers for {name}, which needs {wanted}")));
    }
    Ok(match (measured, role) {
        (Some(sums), _) if entry.name != EMBEDDINGS => Some(sums.to_vec()),
        // Embeddings are also looked up, and there all columns count alike.
        (Some(sums), _) => Some(with_floor(sums.to_vec())),
        // The last norm's weights say how large the head's inputs are, and a few often dwarf the rest.
        (None, Role::Head) if !entry.name.starts_with("per_layer") => {
            let norm = model.tensor("output_norm.weight").filter(|norm| norm.shape == [wanted]);
            let gains = norm.map(|norm| norm.dtype.decode_to_vec(&norm.data));
            gains.map(|gains| with_floor(gains.iter().map(|gain| gain * gain).collect()))
        }
        (None, _) => None,
    })
}

fn with_floor(mut columns: Vec<f32>) -> Vec<f32> {
    let floor = HEAD_FLOOR * columns.iter().sum::<f32>() / columns.len() as f32;
    columns.iter_mut().for_each(|column| *column = (*column + floor).min(f32::MAX));
    columns
}

/// Refuses a matrix that serves no layer, and warns of one that leaves some out.
pub(super) fn check_cover(tensors: &[Planned], imatrix: &Imatrix) -> Result<(), Error> {
    let layered = tensors.iter().filter(|each| each.dtype.is_quantised() && layer_of(each.name).is_some());
    let missing: Vec<_> = layered.clone().filter(|each| imatrix.sums(each.name).is_none()).collect();
    match missing[..] {
        [] => {}
        _ if missing.len() == layered.count() => {
            return Err(Error::OtherModel("it names none of this one's tensors".into()));
        }
        [first, ..] => {
            log::warn!(
                "the importance matrix leaves out {} of the tensors, such as {}",
                missing.len(),
                first.name
            );
        }
    }
    Ok(())
}
