//! Named tensors on the host: made, loaded, converted and saved.

mod random;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use kvern_files::{DeviceCopies, Gguf, Metadata, Safetensors, StoredTensor, TensorEntry};

use crate::{DType, Error, ErrorKind, Result};

/// Named tensors, which give a graph's weights and parameters their values.
///
/// Shapes are in NumPy order and data is row-major. Inserting a name again replaces its tensor.
/// Clones share the data.
///
/// ```
/// use kvern::{DType, Weights};
///
/// let mut weights = Weights::new();
/// weights.insert("bias", [2], &[0.5, -0.5])?;
/// weights.insert_normal("matrix", [2, 64], 0.1, 42)?;
/// weights.convert("matrix", DType::Q8_0)?;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("layer.gguf");
/// weights.save(&path)?;
/// assert_eq!(Weights::load(&path)?.values("bias")?, [0.5, -0.5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Weights {
    tensors: BTreeMap<String, TensorEntry>,
    /// The keys of a loaded GGUF file, kept so that saving over it loses nothing.
    metadata: Metadata,
    /// What sessions have made of these tensors. Any change starts afresh.
    pub(crate) copies: Arc<DeviceCopies>,
}

impl Weights {
    /// No tensors.
    pub fn new() -> Self {
        Self::default()
    }

    /// Maps a `.safetensors` file, the `.json` index of several, or else a GGUF file or any of its shards.
    ///
    /// Other programs must not rewrite the file in place while it is in use. A tensor of a type that
    /// kvern lacks is an error only when it is needed.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let plain = |file: Safetensors| (Metadata::default(), file.tensors().cloned().collect());
        let parts = match extension(path).as_str() {
            "safetensors" => Safetensors::open(path).map(plain),
            "json" => Safetensors::open_index(path).map(plain),
            _ => Gguf::open(path).map(Gguf::into_parts),
        };
        let (mut metadata, entries) = parts.map_err(Error::file)?;
        // Shards are saved as one file.
        for key in ["split.no", "split.count", "split.tensors.count"] {
            metadata.remove(key);
        }
        let tensors = entries.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
        Ok(Self { tensors, metadata, copies: Arc::default() })
    }

    /// Saves a `.gguf` or a `.safetensors` file. A failure leaves any file at `path` as it was.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let tensors = self.names().map(|name| Ok((name, self.stored(name)?))).collect::<Result<Vec<_>>>()?;
        match extension(path).as_str() {
            "gguf" => kvern_files::save_gguf(path, &self.metadata, &tensors).map_err(Error::file),
            "safetensors" => kvern_files::save_safetensors(path, &tensors).map_err(Error::file),
            _ => Err(Error::argument(format!("{} must end in .gguf or .safetensors", path.display()))),
        }
    }

    /// Adds an `F32` tensor.
    pub fn insert(&mut self, name: &str, shape: impl AsRef<[usize]>, values: &[f32]) -> Result<()> {
        let shape = shape.as_ref();
        let wanted = size(name, DType::F32, shape)? / size_of::<f32>();
        if values.len() != wanted {
            return Err(Error::argument(format!(
                "{name} {shape:?} has {wanted} values, not {}",
                values.len()
            )));
        }
        self.insert_with(name, DType::F32, shape, |data| DType::F32.encode(values, data))
    }

    /// Adds a tensor that is already encoded, as a GGUF file would hold it.
    pub fn insert_bytes(
        &mut self,
        name: &str,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        bytes: &[u8],
    ) -> Result<()> {
        let shape = shape.as_ref();
        let (wanted, given) = (size(name, dtype, shape)?, bytes.len());
        if given != wanted {
            return Err(Error::argument(format!("{name} {dtype} {shape:?} has {wanted} bytes, not {given}")));
        }
        self.insert_with(name, dtype, shape, |data| data.copy_from_slice(bytes))
    }

    /// Rounds, quantises or widens a tensor to another type. Its rows must be whole blocks of that type, and
    /// values to be quantised must be within ±65,504.
    pub fn convert(&mut self, name: &str, dtype: DType) -> Result<()> {
        let StoredTensor { dtype: old, shape, data } = self.stored(name)?;
        if old == dtype {
            return Ok(());
        }
        if [old, dtype].contains(&DType::I32) {
            return Err(Error::argument(format!(
                "{name} cannot go from {old} to {dtype}: indices are not values"
            )));
        }
        size(name, dtype, &shape)?;
        let values = old.decode_to_vec(&data);
        if dtype.is_quantised() && dtype.out_of_range(&values).is_some() {
            let problem = format!("{name} holds NaN, or a value too large for {dtype}");
            return Err(Error::new(ErrorKind::NotFinite, problem));
        }
        self.insert_bytes(name, dtype, shape, &dtype.encode_to_vec(&values))
    }

    /// Removes a tensor.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.copies = Arc::default();
        self.tensors.remove(name).map(drop).ok_or_else(|| missing(name))
    }

    /// The names, in sorted order.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// A tensor's dimensions.
    pub fn shape(&self, name: &str) -> Result<&[usize]> {
        Ok(&self.entry(name)?.shape)
    }

    /// How a tensor's elements are stored.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        Ok(self.stored(name)?.dtype)
    }

    /// A tensor's elements, decoded.
    pub fn values(&self, name: &str) -> Result<Vec<f32>> {
        self.stored(name).map(|tensor| tensor.dtype.decode_to_vec(&tensor.data))
    }

    pub(crate) fn stored(&self, name: &str) -> Result<StoredTensor> {
        let entry = self.entry(name)?;
        let kind = entry.type_name.escape_debug();
        entry
            .stored()
            .ok_or_else(|| Error::file(format!("the tensor {name} is {kind}, a type that kvern lacks")))
    }

    fn entry(&self, name: &str) -> Result<&TensorEntry> {
        self.tensors.get(name).ok_or_else(|| missing(name))
    }

    fn insert_with(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<()> {
        let (size, mut data) = (size(name, dtype, shape)?, Vec::new());
        let refused =
            |_| Error::new(ErrorKind::Memory, format!("cannot get {size} bytes for {name} {shape:?}"));
        data.try_reserve_exact(size).map_err(refused)?;
        data.resize(size, 0);
        fill(&mut data);
        self.copies = Arc::default();
        let (type_name, shape) = (dtype.name().into(), shape.into());
        self.tensors
            .insert(name.into(), TensorEntry { name: name.into(), type_name, shape, data: data.into() });
        Ok(())
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |entry: &TensorEntry| format!("{} {:?}", entry.type_name, entry.shape);
        f.debug_map().entries(self.tensors.iter().map(|(name, entry)| (name, describe(entry)))).finish()
    }
}

/// The bytes that a tensor takes.
fn size(name: &str, dtype: DType, shape: &[usize]) -> Result<usize> {
    let block = dtype.block_len();
    if !shape.last().unwrap_or(&1).is_multiple_of(block) {
        return Err(Error::argument(format!(
            "rows of {name} {shape:?} are not whole {dtype} blocks of {block}"
        )));
    }
    let len = shape.iter().try_fold(1_usize, |len, &dim| len.checked_mul(dim));
    len.and_then(|len| dtype.bytes_for(len))
        .ok_or_else(|| Error::argument(format!("{name} {shape:?} is too large")))
}

fn missing(name: &str) -> Error {
    Error::argument(format!("there is no tensor {name}"))
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
