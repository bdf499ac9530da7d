//! A stored tensor, and the steps that bring it to GGUF's conventions. Those run only when its data is read.

use std::num::NonZero;
use std::sync::Arc;
use std::thread;

use kvern_files::{StoredTensor, TensorEntry};
use kvern_quant::DType;

use crate::error::{Fault, invalid};

/// The fewest elements that are worth a thread.
const SHARE_LEN: usize = 1 << 17;

type Step = Arc<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct LazyTensor {
    /// The type and shape that it ends with, and the data that it starts from.
    pub entry: TensorEntry,
    steps: Vec<Step>,
    /// Whether it has been widened from the eight bits that it is stored in.
    pub was_fp8: bool,
}

impl From<TensorEntry> for LazyTensor {
    fn from(entry: TensorEntry) -> Self {
        Self { entry, steps: Vec::new(), was_fp8: false }
    }
}

impl LazyTensor {
    pub fn vector(values: &[f32]) -> Self {
        let (type_name, data) = (DType::F32.to_string(), DType::F32.encode_to_vec(values).into());
        TensorEntry { name: String::new(), type_name, shape: vec![values.len()], data }.into()
    }

    /// One or more experts of the same type and shape, along a new first axis. It has the name of the first.
    pub fn stack(experts: Vec<Self>) -> Result<Self, Fault> {
        let first = &experts[0].entry;
        for TensorEntry { name, type_name, shape, .. } in experts.iter().map(|expert| &expert.entry) {
            if (type_name, shape) != (&first.type_name, &first.shape) {
                return invalid!("tensor {} differs in type or shape from expert 0's", name.escape_debug());
            }
        }
        let shape = [&[experts.len()], &first.shape[..]].concat();
        let mut stacked = Self::from(TensorEntry { shape, ..first.clone() });
        stacked.was_fp8 = experts.iter().all(|expert| expert.was_fp8);
        Ok(stacked.then(move |_| {
            let mut data = Vec::with_capacity(experts.len() * experts[0].entry.bytes());
            for expert in experts.iter().filter_map(Self::read) {
                data.extend_from_slice(&expert.data);
                expert.data.release();
            }
            data
        }))
    }

    /// Takes the steps, unless the type is unknown.
    pub fn read(&self) -> Option<StoredTensor> {
        let mut tensor = self.entry.stored()?;
        for step in &self.steps {
            let changed = step(&tensor.data).into();
            std::mem::replace(&mut tensor.data, changed).release();
        }
        Some(tensor)
    }

    /// Adds a step, after which the data must fit the entry's type and shape.
    pub fn then(mut self, step: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static) -> Self {
        self.steps.push(Arc::new(step));
        self
    }

    /// Each row in another type, after `change`, which is also given the row's number. Every core takes some rows.
    pub fn recode(
        mut self,
        to: DType,
        change: impl Fn(usize, &mut [f32]) + Send + Sync + 'static,
    ) -> Result<Self, Fault> {
        let (from, width) = (self.dtype()?, self.entry.shape.last().copied().unwrap_or(1));
        let (from_bytes, to_bytes) =
            (self.bytes_for(width)?, to.bytes_for(width).ok_or_else(|| self.misfit())?);
        let recode_rows = move |first: usize, sources: &[u8], results: &mut [u8]| {
            let mut values = vec![0.0; width];
            for (index, (source, result)) in
                sources.chunks(from_bytes).zip(results.chunks_mut(to_bytes)).enumerate()
            {
                from.decode(source, &mut values);
                change(first + index, &mut values);
                to.encode(&values, result);
            }
        };
        self.entry.type_name = to.to_string();
        Ok(self.then(move |data| {
            let (rows, threads) =
                (data.len() / from_bytes, thread::available_parallelism().map_or(1, NonZero::get));
            let share = rows.div_ceil(threads).max(SHARE_LEN.div_ceil(width));
            let mut recoded = vec![0; rows * to_bytes];
            thread::scope(|scope| {
                let shares = data.chunks(share * from_bytes).zip(recoded.chunks_mut(share * to_bytes));
                for (index, (sources, results)) in shares.enumerate() {
                    let recode_rows = &recode_rows;
                    scope.spawn(move || recode_rows(index * share, sources, results));
                }
            });
            recoded
        }))
    }

    /// The length of an axis.
    pub fn len(&self, axis: usize) -> Result<usize, Fault> {
        self.entry.shape.get(axis).copied().ok_or_else(|| self.misfit())
    }

    /// The error for a shape that the configuration does not lead to.
    pub fn misfit(&self) -> Fault {
        let TensorEntry { name, shape, .. } = &self.entry;
        Fault::Invalid(format!(
            "tensor {} has the shape {shape:?}, which does not fit config.json",
            name.escape_debug()
        ))
    }

    /// The entries of an axis that `order` names. The elements of a block cannot be parted.
    pub fn select(mut self, axis: usize, order: impl IntoIterator<Item = usize>) -> Result<Self, Fault> {
        let (len, order): (_, Vec<usize>) = (self.len(axis)?, order.into_iter().collect());
        if order.is_empty() || order.iter().any(|&index| index >= len) {
            return Err(self.misfit());
        }
        let entry_bytes = self.bytes_for(self.entry.shape[axis + 1..].iter().product())?;
        self.entry.shape[axis] = order.len();
        Ok(self.then(move |data| {
            let mut selected = Vec::with_capacity(data.len() / len * order.len());
            for entries in data.chunks(len * entry_bytes) {
                order.iter().for_each(|index| {
                    selected.extend_from_slice(&entries[index * entry_bytes..][..entry_bytes])
                });
            }
            selected
        }))
    }

    /// transformers turns row `i` of a head with row `i + dim / 2`; GGUF stores each pair together.
    pub fn pair_rows(self, dim: usize) -> Result<Self, Fault> {
        let rows = self.len(0)?;
        self.select(0, (0..rows).map(|row| row / dim * dim + row % dim / 2 + row % 2 * dim / 2))
    }

    /// The last two axes swapped. A vector stays as it is.
    pub fn transpose(mut self) -> Result<Self, Fault> {
        let [.., rows, columns] = *self.entry.shape else { return Ok(self) };
        let (size, rank) = (self.bytes_for(1)?, self.entry.shape.len());
        self.entry.shape.swap(rank - 2, rank - 1);
        Ok(self.then(move |data| match size {
            1 => transposed::<1>(data, rows, columns),
            2 => transposed::<2>(data, rows, columns),
            _ => transposed::<4>(data, rows, columns),
        }))
    }

    /// The same elements with the axes before `axis` joined, and those from it on.
    pub fn flatten(mut self, axis: usize) -> Self {
        let (rows, columns) = self.entry.shape.split_at(axis.min(self.entry.shape.len()));
        self.entry.shape = vec![rows.iter().product(), columns.iter().product()];
        self
    }

    /// The same elements in another shape.
    pub fn reshape(mut self, shape: &[usize]) -> Result<Self, Fault> {
        let len = |shape: &[usize]| shape.iter().try_fold(1_usize, |len, &axis| len.checked_mul(axis));
        if len(shape) != len(&self.entry.shape) {
            return Err(self.misfit());
        }
        self.entry.shape = shape.into();
        Ok(self)
    }

    /// Each row followed by that row of another matrix of the same type and shape.
    pub fn beside(mut self, other: Self) -> Result<Self, Fault> {
        let is_alike =
            (&self.entry.type_name, &self.entry.shape) == (&other.entry.type_name, &other.entry.shape);
        let (true, &[_, columns]) = (is_alike, &self.entry.shape[..]) else { return Err(other.misfit()) };
        let row_bytes = self.bytes_for(columns)?;
        self.entry.shape[1] *= 2;
        Ok(self.then(move |first| {
            let second = other.read().expect("its type is known");
            let rows = first.chunks(row_bytes).zip(second.data.chunks(row_bytes));
            rows.flat_map(|(first, second)| [first, second]).flatten().copied().collect()
        }))
    }

    /// A function of each element, as `F32`.
    pub fn map(mut self, function: fn(f32) -> f32) -> Result<Self, Fault> {
        let dtype = self.dtype()?;
        self.entry.type_name = DType::F32.to_string();
        Ok(self.then(move |data| {
            DType::F32.encode_to_vec(&dtype.decode_to_vec(data).into_iter().map(function).collect::<Vec<_>>())
        }))
    }

    fn dtype(&self) -> Result<DType, Fault> {
        let TensorEntry { name, type_name, .. } = &self.entry;
        match self.entry.dtype() {
            None | Some(DType::I32) => Err(Fault::Unsupported(format!(
                "the tensor type {} (in {})",
                type_name.escape_debug(),
                name.escape_debug()
            ))),
            Some(_) if self.entry.shape.contains(&0) => invalid!("tensor {} is empty", name.escape_debug()),
            Some(dtype) => Ok(dtype),
        }
    }

    fn bytes_for(&self, elements: usize) -> Result<usize, Fault> {
        self.dtype()?.bytes_for(elements).ok_or_else(|| self.misfit())
    }
}

/// Each matrix of elements of `SIZE` bytes, transposed.
fn transposed<const SIZE: usize>(data: &[u8], rows: usize, columns: usize) -> Vec<u8> {
    /// The rows that are read side by side, so that writes fill whole cache lines.
    const TILE: usize = 32;
    let mut result = vec![0; data.len()];
    let (from, to) = (data.as_chunks::<SIZE>().0, result.as_chunks_mut::<SIZE>().0);
    for (from, to) in from.chunks(rows * columns).zip(to.chunks_mut(rows * columns)) {
        for first in (0..rows).step_by(TILE) {
            for column in 0..columns {
                (first..rows.min(first + TILE))
                    .for_each(|row| to[column * rows + row] = from[row * columns + column]);
            }
        }
    }
    result
}
