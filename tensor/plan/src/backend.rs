//! What a device must provide to run graphs.

use std::borrow::Cow;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, ValueId};

use crate::{DeviceState, Diagnostics, Error, Shortlist};

/// A device. Use it through a [`Session`](crate::Session), which checks every call first.
pub trait Backend: Send + Sync {
    /// A short name, such as `cpu`.
    fn name(&self) -> &str;

    /// Whether it has a kernel for a node, or for each node of its decomposition.
    fn can_run(&self, _graph: &Graph, _node: &Node) -> bool {
        true
    }

    /// How far a graph's results may stray, as a share of the largest, because kernels round their operands.
    #[doc(hidden)]
    fn rounding(&self, _graph: &Graph) -> f32 {
        0.0
    }

    /// Plans the graph, reserves its state, and binds its weights, packing those that are not on the device yet.
    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error>;

    /// Plans parts of one graph, and takes no memory for them yet. They will take turns, and each one's outputs are
    /// read before the next runs.
    fn prepare<'a>(&'a self, _parts: &[Part], weights: &'a dyn TensorSource) -> Result<Prepared<'a>, Error> {
        Ok(Prepared::one_by_one(self, weights))
    }

    /// The bytes that it has free, if it has memory of its own and can tell.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// Whether it can be given a part that [is streamed](Part::is_streamed).
    fn streams_weights(&self) -> bool {
        false
    }
}

/// A device's share of a graph.
pub struct Part<'g> {
    /// Its nodes.
    pub graph: Cow<'g, Graph>,
    /// Whether the matrices of its matmuls stay on the host, to be sent for each run.
    pub is_streamed: bool,
}

/// Parts that are ready to be loaded.
pub struct Prepared<'a> {
    /// What that will take, if the device can tell.
    pub budget: Option<Budget>,
    /// Given the same parts again, it makes a program of each.
    pub load: Box<Load<'a>>,
}

type Load<'a> = dyn FnOnce(&[Part]) -> Result<Vec<Box<dyn Program>>, Error> + 'a;

impl<'a> Prepared<'a> {
    /// For a back end that does all its work in [`Backend::load`].
    pub fn one_by_one(backend: &'a (impl Backend + ?Sized), weights: &'a dyn TensorSource) -> Self {
        let load =
            move |parts: &[Part]| parts.iter().map(|part| backend.load(&part.graph, weights)).collect();
        Self { budget: None, load: Box::new(load) }
    }
}

/// Bytes of a device's memory.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// For weights, intermediate results, and some room for state to grow.
    pub needed: usize,
    /// What it has.
    pub free: usize,
}

/// A graph on a device. Other programs may bind its weights and its pages too.
pub trait Program: Send {
    /// Starts a run, and may return before it ends. Counts and inputs are in order of declaration.
    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error>;

    /// Waits for the latest run, and returns the first `len` elements of an output, a parameter or a variable.
    /// Indices keep their bits.
    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error>;

    /// Waits for the latest run, and returns a list for each of the first `rows` rows of an `F32` output, if that is
    /// cheaper than reading them.
    fn shortlists(&mut self, _value: ValueId, _rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        Ok(None)
    }

    /// Names the device and the kernels that it runs. In one build of kvern, those decide how its results are rounded.
    fn kernels(&self) -> String;

    /// What holds some state of the graph, if that can be moved.
    fn state(&mut self, _state: ValueId) -> Option<&mut dyn DeviceState> {
        None
    }
}

/// The elements of one input for one run, in row-major order.
#[derive(Clone, Copy, Debug)]
pub enum Input<'a> {
    /// Numbers.
    F32(&'a [f32]),
    /// Indices or positions.
    I32(&'a [i32]),
}

impl<'a> Input<'a> {
    /// The elements, with indices keeping their bits.
    pub fn words(self) -> &'a [f32] {
        match self {
            Input::F32(elements) => elements,
            Input::I32(elements) => bytemuck::cast_slice(elements),
        }
    }
}
