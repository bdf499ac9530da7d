//! A builder that C can hold, which names its tensors and counts by number and keeps its first mistake.

use std::collections::BTreeSet;
use std::mem::{self, MaybeUninit};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use kvern::{Builder, Dim, Graph, Shape, Tensor};

use super::{kvern_dim, kvern_graph, kvern_tensor};
use crate::handle::change;
use crate::pointers::{array, given};
use crate::status::{Failure, KVERN_ERROR_GRAPH, Result, kvern_status};

/// A count's number is `-(FIRST_COUNT + index * COUNT_STEP)`. No small sum or multiple of one is another, and
/// neither is -1, so these mistakes are refused.
const FIRST_COUNT: i64 = 1 << 48;
const COUNT_STEP: i64 = 1 << 28;

pub enum Stage {
    Building(Box<Draft>),
    Finished(Graph),
    Failed(Failure),
}

pub struct Draft {
    pub builder: Builder,
    /// Marks this graph's tensors, so that another's are refused.
    serial: u32,
    /// Each dimension with a count that C has been given.
    counts: Vec<Dim>,
}

impl Stage {
    pub fn new() -> Self {
        static GRAPHS: AtomicU32 = AtomicU32::new(0);
        let serial = GRAPHS.fetch_add(1, Relaxed);
        Self::Building(Box::new(Draft { builder: Builder::new(), serial, counts: Vec::new() }))
    }

    /// Ends the building, and gives the graph or its first mistake.
    pub fn finish(&mut self) -> Result<Graph> {
        let graph = match self {
            Self::Building(draft) => mem::take(&mut draft.builder).finish()?,
            Self::Finished(graph) => return Ok(graph.clone()),
            Self::Failed(mistake) => return Err(mistake.clone()),
        };
        *self = Self::Finished(graph.clone());
        Ok(graph)
    }

    fn draft(&mut self) -> Result<&mut Draft> {
        match self {
            Self::Building(draft) => Ok(draft),
            Self::Finished(_) => {
                Err(Failure::argument("the graph is finished, as a session was made from it"))
            }
            Self::Failed(mistake) => Err(mistake.clone()),
        }
    }

    fn build<T>(&mut self, step: impl FnOnce(&mut Draft) -> Result<T>) -> Result<T> {
        let draft = self.draft()?;
        let result = step(draft);
        // The line that the builder would name is kvern's, and not the caller's.
        let mistake = draft.builder.mistake().map(|mistake| Failure::new(KVERN_ERROR_GRAPH, mistake.cause()));
        mistake.map_or(result, Err).inspect_err(|mistake| *self = Self::Failed(mistake.clone()))
    }
}

/// The body of a function that adds to a graph: its status, and its result or else 0.
/// `graph` must be null or valid.
pub unsafe fn build<T: Default>(
    graph: *mut kvern_graph,
    step: impl FnOnce(&mut Draft) -> Result<T>,
) -> (kvern_status, T) {
    let mut result = T::default();
    // SAFETY: the contract is the same.
    let status = unsafe { change(graph, |stage| stage.build(step).map(|value| result = value)) };
    (status, result)
}

/// The body of a function that makes a tensor. `graph` must be null or valid.
pub unsafe fn make(graph: *mut kvern_graph, op: impl FnOnce(&Draft) -> Result<Tensor<'_>>) -> kvern_tensor {
    // SAFETY: the contract is the same.
    unsafe { build(graph, |draft| op(draft).map(|tensor| draft.number(tensor))) }.1
}

/// The body of a function that makes two tensors, and stores the second, or else 0, in the parameter `what`.
/// `graph` must be null or valid.
pub unsafe fn make_pair(
    graph: *mut kvern_graph,
    second: Option<&mut MaybeUninit<kvern_tensor>>,
    what: &str,
    op: impl FnOnce(&Draft) -> Result<(Tensor<'_>, Tensor<'_>)>,
) -> kvern_tensor {
    let second = second.map(|second| second.write(0));
    let step = |draft: &mut Draft| {
        given(second.as_ref(), what)?;
        op(draft).map(|(first, second)| (draft.number(first), draft.number(second)))
    };
    // SAFETY: the contract is the same.
    let (_, numbers) = unsafe { build(graph, step) };
    second.into_iter().for_each(|second| *second = numbers.1);
    numbers.0
}

/// The body of a function that only asks about a graph, so that its failure is not kept as a mistake.
/// `graph` must be null or valid.
pub unsafe fn inspect(graph: *mut kvern_graph, body: impl FnOnce(&mut Draft) -> Result) -> kvern_status {
    // SAFETY: the contract is the same.
    unsafe { change(graph, |stage| body(stage.draft()?)) }
}

impl Draft {
    pub fn number(&self, tensor: Tensor) -> kvern_tensor {
        u64::from(self.serial) << 32 | (tensor.handle() as u64 + 1)
    }

    pub fn tensor(&self, number: kvern_tensor) -> Result<Tensor<'_>> {
        let handle = (number ^ u64::from(self.serial) << 32).wrapping_sub(1);
        let found = usize::try_from(handle).ok().and_then(|handle| self.builder.tensor_at(handle));
        found.ok_or_else(|| Failure::argument(format!("{number} is no tensor of this graph")))
    }

    /// A tensor, unless the number is 0.
    pub fn optional(&self, number: kvern_tensor) -> Result<Option<Tensor<'_>>> {
        (number != 0).then(|| self.tensor(number)).transpose()
    }

    /// `numbers` must be null, or valid for `len` elements.
    pub unsafe fn tensors(
        &self,
        numbers: *const kvern_tensor,
        len: usize,
        what: &str,
    ) -> Result<Vec<Tensor<'_>>> {
        // SAFETY: the contract is the same.
        unsafe { array(numbers, len, what) }?.iter().map(|&number| self.tensor(number)).collect()
    }

    pub fn numbers(&self, tensors: &[Tensor]) -> Vec<kvern_tensor> {
        tensors.iter().map(|&tensor| self.number(tensor)).collect()
    }

    /// Declares a count, and gives it its number.
    pub fn count(&mut self, name: &str, max: usize) -> kvern_dim {
        self.dim_number(self.builder.count(interned(name), max).into())
    }

    /// Equal dimensions get the same number.
    pub fn dim_number(&mut self, dim: Dim) -> kvern_dim {
        if let Some(len) = dim.constant() {
            // No tensor can have the length that this saturates at.
            return len.try_into().unwrap_or(kvern_dim::MAX);
        }
        let index = self.counts.iter().position(|&known| known == dim).unwrap_or_else(|| {
            self.counts.push(dim);
            self.counts.len() - 1
        });
        -(FIRST_COUNT + index as i64 * COUNT_STEP)
    }

    pub fn dim(&self, number: kvern_dim) -> Result<Dim> {
        let offset = number.saturating_neg().saturating_sub(FIRST_COUNT);
        let index = usize::try_from(offset / COUNT_STEP).ok().filter(|_| offset % COUNT_STEP == 0);
        let found = usize::try_from(number).ok().map(Dim::from).or_else(|| self.counts.get(index?).copied());
        found.ok_or_else(|| {
            Failure::argument(format!("the dimension {number} is negative, and no count of this graph"))
        })
    }

    /// `shape` must be null, or valid for `rank` elements.
    pub unsafe fn shape(&self, shape: *const kvern_dim, rank: usize) -> Result<Shape> {
        // SAFETY: the contract is the same.
        let dims = unsafe { array(shape, rank, "shape") }?.iter().map(|&number| self.dim(number));
        Ok(dims.collect::<Result<Vec<_>>>()?.as_slice().into())
    }
}

/// A count's name must last for ever, so the process keeps one copy of each.
fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = names.get(name).copied().unwrap_or_else(|| String::from(name).leak());
    names.insert(name);
    name
}
