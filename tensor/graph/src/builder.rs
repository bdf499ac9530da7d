//! Adds values and nodes to a graph, and keeps the first mistake.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::panic::Location;

use kvern_quant::DType;

use crate::{Graph, MAX_RANK, Node, Op, Origin, Scope, Shape, Tensor, Value, ValueId, View};

/// The first mistake made while building a graph.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{op}: {problem} (built at {location})")]
pub struct BuildError {
    op: &'static str,
    problem: String,
    location: &'static Location<'static>,
}

impl BuildError {
    /// The message without the line, for callers that are not written in Rust.
    #[doc(hidden)]
    pub fn cause(&self) -> String {
        format!("{}: {}", self.op, self.problem)
    }
}

/// Builds a [`Graph`]. No method fails: the first mistake is kept for [`finish`](Self::finish).
#[derive(Default)]
pub struct Builder {
    pub(crate) graph: RefCell<Graph>,
    pub(crate) views: RefCell<Vec<View>>,
    /// What new nodes and values are given.
    pub(crate) scope: Cell<Scope>,
    /// Versions of state that a write has replaced.
    stale: RefCell<HashSet<ValueId>>,
    /// For some weights, the handle of another that holds their transpose.
    pub(crate) transposes: RefCell<HashMap<ValueId, usize>>,
    error: RefCell<Option<BuildError>>,
}

/// A step of building that may find a mistake.
pub(crate) type Attempt<'g> = Result<Tensor<'g>, String>;

/// Returns the formatted mistake unless the condition holds.
macro_rules! require {
    ($condition:expr, $($problem:tt)*) => {
        if !$condition {
            return Err(format!($($problem)*));
        }
    };
}
pub(crate) use require;

impl Builder {
    /// Starts an empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// The graph, or the first mistake.
    pub fn finish(self) -> Result<Graph, BuildError> {
        self.error.into_inner().map_or(Ok(self.graph.into_inner()), Err)
    }

    /// The first mistake so far.
    #[doc(hidden)]
    pub fn mistake(&self) -> Option<BuildError> {
        self.error.borrow().clone()
    }

    /// The tensor with this [`Tensor::handle`].
    #[doc(hidden)]
    pub fn tensor_at(&self, handle: usize) -> Option<Tensor<'_>> {
        (handle < self.views.borrow().len()).then_some(Tensor { builder: self, index: handle })
    }

    /// Runs one step of building. From the first mistake on, steps are skipped and yield a placeholder.
    #[track_caller]
    pub(crate) fn attempt<'g>(&'g self, op: &'static str, step: impl FnOnce() -> Attempt<'g>) -> Tensor<'g> {
        self.attempt_all(op, 1, || Ok(vec![step()?]))[0]
    }

    /// An [`attempt`](Self::attempt) with this many results.
    #[track_caller]
    pub(crate) fn attempt_all<'g>(
        &'g self,
        op: &'static str,
        results: usize,
        step: impl FnOnce() -> Result<Vec<Tensor<'g>>, String>,
    ) -> Vec<Tensor<'g>> {
        let (location, first_node) = (Location::caller(), self.graph.borrow().nodes.len());
        if !self.has_failed() {
            let result = step();
            // Closures lose track of the caller, so the outermost attempt names the line.
            self.graph.borrow_mut().nodes[first_node..].iter_mut().for_each(|node| node.location = location);
            let mut error = self.error.borrow_mut();
            match (result, error.take()) {
                (_, Some(inner)) => *error = Some(BuildError { location, ..inner }),
                (Err(problem), None) => *error = Some(BuildError { op, problem, location }),
                (Ok(tensors), None) => return tensors,
            }
        }
        let placeholder = Value {
            name: String::new(),
            dtype: DType::F32,
            shape: [1].into(),
            origin: Origin::Computed,
            scope: self.scope.get(),
        };
        vec![self.declare(placeholder); results]
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.borrow().is_some()
    }

    /// Adds a node whose result is a new `F32` value.
    pub(crate) fn compute<'g>(&'g self, op: Op, inputs: &[Tensor<'g>], shape: Shape) -> Attempt<'g> {
        self.compute_as(DType::F32, op, inputs, shape)
    }

    pub(crate) fn compute_as<'g>(
        &'g self,
        dtype: DType,
        op: Op,
        inputs: &[Tensor<'g>],
        shape: Shape,
    ) -> Attempt<'g> {
        let result = self.value("", dtype, shape, Origin::Computed)?;
        self.node(op, inputs, &[result])?;
        Ok(result)
    }

    /// Adds a node that replaces `states`, and returns their next versions followed by any `result`.
    pub(crate) fn update<'g>(
        &'g self,
        op: Op,
        states: &[Tensor<'g>],
        operands: &[Tensor<'g>],
        result: Option<Shape>,
    ) -> Result<Vec<Tensor<'g>>, String> {
        let replaced: Vec<ValueId> = states.iter().map(|state| state.view().value).collect();
        // No kernel has to read what it is overwriting in another order.
        let apart = operands.iter().map(|&x| if replaced.contains(&x.view().value) { x.copy() } else { x });
        let inputs: Vec<Tensor> = states.iter().copied().chain(apart).collect();
        let mut outputs: Vec<Tensor> = states.iter().map(|state| self.declare(state.value())).collect();
        if let Some(shape) = result {
            outputs.push(self.value("", DType::F32, shape, Origin::Computed)?);
        }
        self.node(op, &inputs, &outputs)?;
        self.stale.borrow_mut().extend(replaced);
        Ok(outputs)
    }

    pub(crate) fn node<'g>(
        &'g self,
        op: Op,
        inputs: &[Tensor<'g>],
        outputs: &[Tensor<'g>],
    ) -> Result<(), String> {
        inputs.iter().try_for_each(|&input| self.check_own(input))?;
        let inputs: Vec<View> = inputs.iter().map(|input| input.view()).collect();
        let outputs = outputs.iter().map(|output| output.view().value).collect();
        let mut graph = self.graph.borrow_mut();
        if let Some(stale) = inputs.iter().find(|input| self.stale.borrow().contains(&input.value)) {
            return Err(format!("this version of {} has been replaced by a write", graph[stale.value].name));
        }
        graph.nodes.push(Node { op, inputs, outputs, location: Location::caller(), scope: self.scope.get() });
        Ok(())
    }

    pub(crate) fn check_own(&self, tensor: Tensor) -> Result<(), String> {
        require!(std::ptr::eq(tensor.builder, self), "an operand is from another graph");
        Ok(())
    }

    pub(crate) fn check_shape(&self, shape: &Shape) -> Result<(), String> {
        require!((1..=MAX_RANK).contains(&shape.len()), "{shape} does not have 1 to {MAX_RANK} axes");
        require!(shape.max_len() > 0, "{shape} is always empty");
        // Far above any memory, and low enough that sums of sizes cannot overflow.
        require!((shape.max_len() as u64) < 1 << 44, "{shape} is too large");
        let counts = &self.graph.borrow().counts;
        let own = shape.iter().filter_map(|dim| dim.count).all(|count| counts.contains(&count));
        require!(own, "{shape} depends on a count of another graph");
        Ok(())
    }

    pub(crate) fn value(&self, name: &str, dtype: DType, shape: Shape, origin: Origin) -> Attempt<'_> {
        let subject = || format!("{name} {shape}").trim_start().to_owned();
        self.check_shape(&shape).map_err(|problem| format!("{name} {problem}").trim_start().to_owned())?;
        let whole_blocks = dtype.bytes_for(shape.columns().max()).is_some();
        require!(whole_blocks, "rows of {} are not whole blocks of {dtype}", subject());
        Ok(self.declare(Value { name: name.to_owned(), dtype, shape, origin, scope: self.scope.get() }))
    }

    fn declare(&self, value: Value) -> Tensor<'_> {
        let values = &mut self.graph.borrow_mut().values;
        let view = View::whole(ValueId(values.len()), value.shape.clone());
        values.push(value);
        self.tensor(view)
    }

    pub(crate) fn tensor(&self, view: View) -> Tensor<'_> {
        let mut views = self.views.borrow_mut();
        views.push(view);
        Tensor { builder: self, index: views.len() - 1 }
    }

    /// All of a value.
    pub(crate) fn whole(&self, value: ValueId) -> Tensor<'_> {
        let shape = self.graph.borrow()[value].shape.clone();
        self.tensor(View::whole(value, shape))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("mistake", &self.mistake()).finish_non_exhaustive()
    }
}
