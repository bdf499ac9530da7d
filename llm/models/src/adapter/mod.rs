//! LoRA adapters: for some of a model's matrices `W`, two thin ones that make it `W + scale · B · A`.

mod attach;
mod gguf;
mod layout;
mod peft;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;
use kvern_files::{FileStamp, StoredTensor, TensorEntry};
use kvern_quant::DType;

use crate::Model;
use crate::check::unrunnable;
use crate::error::{Error, Fault, invalid};
use crate::lora::{LowRank, Matrix};
use crate::network;

/// An adapter in memory, in GGUF's conventions.
#[derive(Clone, Default)]
pub struct Adapter {
    /// By the name of the matrix that each changes, without `.weight`.
    pub changes: IndexMap<String, LowRank>,
    path: PathBuf,
    stamps: Vec<Arc<FileStamp>>,
}

impl Model {
    /// The matrices that an adapter can change: all but tables and experts.
    pub fn adaptable(&self) -> Result<Vec<Matrix>, Error> {
        let declared = network::survey(&*self.network, self.config(), |name| self.files.weights.has(name));
        Ok(declared.map_err(|error| unrunnable(error).at(self.path()))?.adaptable)
    }
}

impl Adapter {
    /// Reads a GGUF file or a PEFT folder, and checks that it fits `model`.
    pub fn open(path: &Path, model: &Model) -> Result<Self, Error> {
        let matrices = model.adaptable()?;
        // People name any file of PEFT's folder too.
        let is_in_folder = path.extension().is_some_and(|ending| ending == "safetensors" || ending == "json");
        let path = match path.parent().filter(|_| is_in_folder) {
            Some(folder) if folder.as_os_str().is_empty() => Path::new("."),
            Some(folder) => folder,
            None => path,
        };
        let read = if path.is_dir() { peft::read } else { gguf::read };
        let adapter = read(path, model, &matrices).and_then(|adapter| match adapter.changes.is_empty() {
            true => invalid!("the adapter has no tensors"),
            false => Ok(adapter),
        });
        Ok(Self { path: path.into(), ..adapter.map_err(|fault| fault.at(path))? })
    }

    /// Writes a GGUF file if `path` ends in `.gguf`, and otherwise a PEFT folder. `base` is what the model is called.
    pub fn save(&self, path: &Path, model: &Model, base: &str) -> Result<(), Error> {
        let write = if Self::is_gguf(path) { gguf::write } else { peft::write };
        write(self, path, model, base).map_err(|fault| fault.at(path))
    }

    /// Fails if [`save`](Self::save) could not name one of its matrices.
    pub fn check_savable(&self, path: &Path, model: &Model) -> Result<(), Error> {
        if !Self::is_gguf(path) {
            let text = layout::text_module(model).map_err(|fault| fault.at(path))?;
            for name in self.changes.keys() {
                layout::module_of(name, text, model).map_err(|fault| fault.at(path))?;
            }
        }
        Ok(())
    }

    /// Whether [`save`](Self::save) would write one file.
    pub fn is_gguf(path: &Path) -> bool {
        path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gguf"))
    }

    /// The rank of its first matrix whose scale is not 0, and LoRA's alpha for that. Files give one for all, so the
    /// other scales are saved relative to this one.
    fn rank_and_alpha(&self) -> (usize, f32) {
        let first = self.changes.values().find(|change| change.scale.is_normal());
        first.map_or((1, 1.0), |first| (first.rank, first.scale * first.rank as f32))
    }
}

impl LowRank {
    /// From a file's two tensors, which must fit the matrix.
    fn read(
        matrix: &Matrix,
        [a, b]: [&TensorEntry; 2],
        scale: impl FnOnce(usize) -> f32,
    ) -> Result<Self, Fault> {
        let Matrix { name, outputs, inputs } = matrix;
        let rank = a.shape.first().copied().unwrap_or(0);
        if rank == 0 || a.shape != [rank, *inputs] || b.shape != [*outputs, rank] {
            return invalid!(
                "the adapter is for another model: it changes {name} by {:?} × {:?}, and here that is [{outputs}, {inputs}]",
                b.shape,
                a.shape
            );
        }
        let numbers = |entry: &TensorEntry| match entry.stored() {
            Some(StoredTensor { dtype, data, .. }) if dtype != DType::I32 => Ok(dtype.decode_to_vec(&data)),
            _ => invalid!(
                "tensor {} has the type {}",
                entry.name.escape_debug(),
                entry.type_name.escape_debug()
            ),
        };
        let change = Self { rank, scale: scale(rank), a: numbers(a)?, b: numbers(b)? };
        match change.scale.is_finite() && change.a.iter().chain(&change.b).all(|number| number.is_finite()) {
            true => Ok(change),
            false => invalid!("the adapter's change to {name} holds NaN or infinity"),
        }
    }

    /// `A` and `B` for a file whose alpha is this.
    fn tensors(&self, alpha: f32) -> [StoredTensor; 2] {
        let factor = self.scale / (alpha / self.rank as f32);
        let b = Vec::from_iter(self.b.iter().map(|number| number * factor));
        [(&self.a, [self.rank, self.a.len() / self.rank]), (&b, [b.len() / self.rank, self.rank])].map(
            |(numbers, shape)| StoredTensor {
                dtype: DType::F32,
                shape: shape.into(),
                data: DType::F32.encode_to_vec(numbers).into(),
            },
        )
    }
}

/// Each `A` with its `B`, by what their names have before these endings.
fn pairs<'e>(
    entries: &[&'e TensorEntry],
    endings: [&str; 2],
) -> Result<IndexMap<&'e str, [&'e TensorEntry; 2]>, Fault> {
    let by_name: IndexMap<&str, &TensorEntry> = entries.iter().map(|&entry| (&*entry.name, entry)).collect();
    let pair = |&name: &&'e str| {
        let stem = endings.iter().find_map(|ending| name.strip_suffix(ending));
        match stem.map(|stem| (stem, endings.map(|ending| by_name.get(&*format!("{stem}{ending}"))))) {
            Some((stem, [Some(&a), Some(&b)])) => Ok((stem, [a, b])),
            Some(_) => invalid!("tensor {} lacks its partner", name.escape_debug()),
            None => invalid!(
                "the adapter has {}, which is no LoRA matrix, and kvern cannot apply it",
                name.escape_debug()
            ),
        }
    };
    by_name.keys().map(pair).collect()
}

/// The matrix that a name in GGUF stands for.
fn find<'m>(matrices: &'m [Matrix], name: &str, model: &Model) -> Result<&'m Matrix, Fault> {
    let shown = name.escape_debug();
    match matrices.iter().find(|matrix| matrix.name == name) {
        Some(matrix) => Ok(matrix),
        None if model.files.weights.has(&format!("{name}.weight")) => {
            invalid!("the adapter changes {shown}, and kvern cannot apply one to that weight")
        }
        None => invalid!("the adapter is for another model: it changes {shown}, which this one lacks"),
    }
}
