//! Declares a graph's counts, sources and outputs, and keeps the first mistake.

use std::cell::RefCell;
use std::collections::HashSet;
use std::panic::Location;

use kvern_quant::DType;

use crate::{Count, Graph, MAX_RANK, Node, Op, Origin, Shape, Value, ValueId, View};

/// The first mistake made while building a graph.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{op}: {problem} (built at {location})")]
pub struct BuildError {
    op: &'static str,
    problem: String,
    location: &'static Location<'static>,
}

/// Builds a [`Graph`]. No method fails: the first mistake is kept for [`finish`](Self::finish).
#[derive(Default)]
pub struct Builder {
    pub(crate) graph: RefCell<Graph>,
    views: RefCell<Vec<View>>,
    /// Versions of state that a write has replaced.
    pub(crate) stale: RefCell<HashSet<ValueId>>,
    error: RefCell<Option<BuildError>>,
}

/// A view of a value in a graph that is being built.
#[derive(Clone, Copy)]
pub struct Tensor<'g> {
    pub(crate) builder: &'g Builder,
    index: usize,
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

    /// Declares a number from 0 to `max` that each run gives.
    pub fn count(&self, name: &'static str, max: usize) -> Count {
        let counts = &mut self.graph.borrow_mut().counts;
        let count = Count { index: counts.len(), name, max };
        counts.push(count);
        count
    }

    /// Declares `F32` or `I32` data that each run gives. Only its first axis may depend on a count.
    #[track_caller]
    pub fn input(&self, name: &str, dtype: DType, shape: impl Into<Shape>) -> Tensor<'_> {
        let shape = shape.into();
        self.attempt("input", || {
            require!(matches!(dtype, DType::F32 | DType::I32), "{name} is {dtype}, not F32 or I32");
            require!(shape.is_gapless(), "only the first axis of {name} {shape} may depend on a count");
            self.value(name, dtype, shape, Origin::Input)
        })
    }

    /// Declares a tensor that is loaded once, by name. Declaring a name again gives the same tensor.
    #[track_caller]
    pub fn weight(&self, name: &str, dtype: DType, shape: impl Into<Shape>) -> Tensor<'_> {
        let shape = shape.into();
        self.attempt("weight", || {
            require!(shape.iter().all(|dim| dim.constant().is_some()), "{name} {shape} depends on a count");
            let graph = self.graph.borrow();
            let Some((id, known)) =
                graph.values().find(|(_, v)| v.origin == Origin::Weight && v.name == name)
            else {
                drop(graph);
                return self.value(name, dtype, shape, Origin::Weight);
            };
            require!(
                (known.dtype, &known.shape) == (dtype, &shape),
                "{name} was {} {}",
                known.dtype,
                known.shape
            );
            Ok(self.tensor(View::whole(id, shape)))
        })
    }

    /// Declares a vector that the graph holds.
    #[track_caller]
    pub fn constant(&self, values: &[f32]) -> Tensor<'_> {
        let origin = Origin::Constant(values.into());
        self.attempt("constant", || self.value("", DType::F32, [values.len()].into(), origin))
    }

    /// Declares `F16` or `F32` pages, `[page, head, slot, head_dim]`, that persist between runs.
    /// The slots of a page are a multiple of 32, so that kernels can read whole vectors of them.
    #[track_caller]
    pub fn state(&self, name: &str, dtype: DType, shape: [usize; 4]) -> Tensor<'_> {
        self.attempt("state", || {
            require!(matches!(dtype, DType::F16 | DType::F32), "{name} is {dtype}, not F16 or F32");
            require!(
                shape[2].is_multiple_of(32),
                "a page of {name} has {} slots, not a multiple of 32",
                shape[2]
            );
            let first = ValueId(self.graph.borrow().values.len());
            self.value(name, dtype, shape.into(), Origin::State { first })
        })
    }

    /// Lets the caller read a tensor as `F32` after each run. Only its first axis may depend on a count.
    #[track_caller]
    pub fn output<'g>(&'g self, name: &str, tensor: Tensor<'g>) {
        let readable = tensor.is_whole() && tensor.origin() == Origin::Computed;
        let tensor = if readable { tensor } else { tensor.copy() };
        self.attempt("output", || {
            let View { value, shape, .. } = tensor.view();
            require!(shape.is_gapless(), "only the first axis of {name} {shape} may depend on a count");
            let outputs = &mut self.graph.borrow_mut().outputs;
            require!(outputs.iter().all(|(known, _)| known != name), "there is already an output {name}");
            outputs.push((name.to_owned(), value));
            Ok(tensor)
        });
    }

    /// The graph, or the first mistake.
    pub fn finish(self) -> Result<Graph, BuildError> {
        self.error.into_inner().map_or(Ok(self.graph.into_inner()), Err)
    }

    /// Runs one step of building. From the first mistake on, steps are skipped and yield a placeholder.
    #[track_caller]
    pub(crate) fn attempt<'g>(&'g self, op: &'static str, step: impl FnOnce() -> Attempt<'g>) -> Tensor<'g> {
        let (location, first_node) = (Location::caller(), self.graph.borrow().nodes.len());
        if self.error.borrow().is_none() {
            let result = step();
            // Closures lose track of the caller, so the outermost attempt names the line.
            self.graph.borrow_mut().nodes[first_node..].iter_mut().for_each(|node| node.location = location);
            let mut error = self.error.borrow_mut();
            match (result, error.take()) {
                (_, Some(inner)) => *error = Some(BuildError { location, ..inner }),
                (Err(problem), None) => *error = Some(BuildError { op, problem, location }),
                (Ok(tensor), None) => return tensor,
            }
        }
        self.declare(Value {
            name: String::new(),
            dtype: DType::F32,
            shape: [1].into(),
            origin: Origin::Computed,
        })
    }

    /// Adds a node whose result is a new `F32` value.
    pub(crate) fn compute<'g>(&'g self, op: Op, inputs: &[Tensor<'g>], shape: Shape) -> Attempt<'g> {
        self.node(op, inputs, self.value("", DType::F32, shape, Origin::Computed)?)
    }

    pub(crate) fn node<'g>(&'g self, op: Op, inputs: &[Tensor<'g>], output: Tensor<'g>) -> Attempt<'g> {
        require!(
            inputs.iter().all(|input| std::ptr::eq(input.builder, self)),
            "an operand is from another graph"
        );
        let inputs: Vec<View> = inputs.iter().map(|input| input.view()).collect();
        let mut graph = self.graph.borrow_mut();
        if let Some(stale) = inputs.iter().find(|input| self.stale.borrow().contains(&input.value)) {
            return Err(format!("this version of {} has been replaced by a write", graph[stale.value].name));
        }
        graph.nodes.push(Node { op, inputs, output: output.view().value, location: Location::caller() });
        Ok(output)
    }

    pub(crate) fn value(&self, name: &str, dtype: DType, shape: Shape, origin: Origin) -> Attempt<'_> {
        require!((1..=MAX_RANK).contains(&shape.len()), "{shape} does not have 1 to {MAX_RANK} axes");
        require!(shape.max_len() > 0, "{shape} is always empty");
        let whole_blocks = dtype.bytes_for(shape[shape.len() - 1].max()).is_some();
        require!(whole_blocks, "rows of {name} {shape} are not whole blocks of {dtype}");
        // Far above any memory, and low enough that sums of sizes cannot overflow.
        require!((shape.max_len() as u64) < 1 << 44, "{name} {shape} is too large");
        Ok(self.declare(Value { name: name.to_owned(), dtype, shape, origin }))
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
}

impl Tensor<'_> {
    /// The dimensions.
    pub fn shape(self) -> Shape {
        self.view().shape
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.builder.graph.borrow()[self.view().value].dtype
    }

    /// Names a computed value for errors and traces.
    pub fn named(self, name: impl Into<String>) -> Self {
        if self.origin() == Origin::Computed {
            self.builder.graph.borrow_mut().values[self.view().value.0].name = name.into();
        }
        self
    }

    pub(crate) fn view(self) -> View {
        self.builder.views.borrow()[self.index].clone()
    }

    pub(crate) fn origin(self) -> Origin {
        self.builder.graph.borrow()[self.view().value].origin.clone()
    }

    pub(crate) fn is_whole(self) -> bool {
        self.builder.graph.borrow().is_whole(&self.view())
    }

    pub(crate) fn last_axis(self) -> usize {
        self.shape().len() - 1
    }

    /// The length of a row, which must not depend on a count.
    pub(crate) fn width(self) -> Result<usize, String> {
        let shape = self.shape();
        shape[self.last_axis()]
            .constant()
            .ok_or_else(|| format!("the last axis of {shape} depends on a count"))
    }
}
