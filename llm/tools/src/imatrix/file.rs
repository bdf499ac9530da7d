//! Importance matrices as llama.cpp keeps them in GGUF: two tensors for each weight.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use kvern_files::{Gguf, Metadata, StoredTensor, Strings, TensorEntry, save_gguf};
use kvern_quant::DType;

use super::{Entry, Imatrix, legacy};
use crate::Error;

/// What follows a weight's name in the names of its tensors.
pub(super) const SUMS: &str = ".in_sum2";
pub(super) const COUNTS: &str = ".counts";

impl Imatrix {
    /// Reads a GGUF file, or one in llama.cpp's older format.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let fault = |why: String| Error::Imatrix(path.into(), why);
        let unreadable = |error: std::io::Error| fault(error.to_string());
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let read = if file.fill_buf().map_err(unreadable)?.starts_with(b"GGUF") {
            from_gguf(Gguf::open(path)?.into_parts())
        } else {
            legacy::read(file)
        };
        read.and_then(checked).map_err(fault)
    }

    /// Writes a GGUF file aside, and renames it to `path`.
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let mut metadata = Metadata::default();
        metadata.insert("general.type", "imatrix");
        metadata.insert("imatrix.datasets", self.datasets.iter().collect::<Strings>());
        metadata.insert("imatrix.chunk_count", self.chunks);
        metadata.insert("imatrix.chunk_size", self.chunk_len);
        let mut tensors = Vec::new();
        for (weight, Entry { sums, counts }) in &self.entries {
            for (ending, numbers) in [(SUMS, sums), (COUNTS, counts)] {
                let shape = vec![counts.len(), numbers.len() / counts.len()];
                let data = DType::F32.encode_to_vec(numbers).into();
                tensors.push((format!("{weight}{ending}"), StoredTensor { dtype: DType::F32, shape, data }));
            }
        }
        let named: Vec<_> = tensors.iter().map(|(name, tensor)| (&**name, tensor.clone())).collect();
        Ok(save_gguf(path, &metadata, &named)?)
    }
}

fn from_gguf((metadata, tensors): (Metadata, Vec<TensorEntry>)) -> Result<Imatrix, String> {
    let by_name: HashMap<&str, _> = tensors.iter().map(|tensor| (&*tensor.name, tensor)).collect();
    let numbers = |name: String| match by_name.get(&*name) {
        Some(tensor) if tensor.dtype() == Some(DType::F32) => Ok(DType::F32.decode_to_vec(&tensor.data)),
        Some(tensor) => Err(format!("tensor {} is {}, not F32", name.escape_debug(), tensor.type_name)),
        None => Err(format!("tensor {} is missing", name.escape_debug())),
    };
    let mut entries = BTreeMap::new();
    for TensorEntry { name, .. } in &tensors {
        let weight = name.strip_suffix(SUMS).or(name.strip_suffix(COUNTS));
        if let Some(weight) = weight.filter(|&weight| !entries.contains_key(weight)) {
            let (sums, counts) = (numbers(format!("{weight}{SUMS}"))?, numbers(format!("{weight}{COUNTS}"))?);
            entries.insert(weight.to_owned(), Entry { sums, counts });
        }
    }
    // These only describe the file, so a wrong one is no reason to refuse it.
    let count = |key| metadata.get(key).ok().flatten().unwrap_or(0);
    let datasets = metadata.get::<&Strings>("imatrix.datasets").ok().flatten();
    Ok(Imatrix {
        entries,
        datasets: datasets.into_iter().flat_map(Strings::iter).map(str::to_owned).collect(),
        chunks: count("imatrix.chunk_count"),
        chunk_len: count("imatrix.chunk_size"),
    })
}

fn checked(imatrix: Imatrix) -> Result<Imatrix, String> {
    if imatrix.entries.is_empty() {
        return Err("it holds no sums; kvern imatrix makes them".into());
    }
    for (weight, Entry { sums, counts }) in &imatrix.entries {
        let weight = weight.escape_debug();
        if sums.is_empty() || !sums.len().is_multiple_of(counts.len()) {
            return Err(format!("{weight} has {} sums for {} counts", sums.len(), counts.len()));
        }
        if let Some(number) = sums.iter().chain(counts).find(|number| !(0.0..=f32::MAX).contains(*number)) {
            return Err(format!("it holds {number} for {weight}"));
        }
    }
    Ok(imatrix)
}
