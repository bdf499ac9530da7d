//! Where a graph's numbers come from, and which of them the caller can read.

use kvern_quant::DType;

use crate::builder::{Attempt, require};
use crate::{Builder, Count, Origin, Shape, StateKind, Tensor, Value, ValueId};

impl Builder {
    /// Declares a number from 0 to `max` that each run gives.
    pub fn count(&self, name: &'static str, max: usize) -> Count {
        let count = Count { index: self.graph.borrow().counts.len(), name, max };
        self.graph.borrow_mut().counts.push(count);
        count
    }

    /// Declares `F32` or `I32` data that each run gives. Only its first axis may depend on a count.
    #[track_caller]
    pub fn input(&self, name: &str, dtype: DType, shape: impl Into<Shape>) -> Tensor<'_> {
        let shape = shape.into();
        self.attempt("input", || {
            require!(matches!(dtype, DType::F32 | DType::I32), "{name} is {dtype}, not F32 or I32");
            require!(shape.is_gapless(), "only the first axis of {name} {shape} may depend on a count");
            let twin = self.find(name, |value| value.origin == Origin::Input);
            require!(twin.is_none(), "there is already an input {name}");
            self.value(name, dtype, shape, Origin::Input)
        })
    }

    /// Declares a tensor that is loaded once, by name. Declaring a name again gives the same tensor.
    #[track_caller]
    pub fn weight(&self, name: &str, dtype: DType, shape: impl Into<Shape>) -> Tensor<'_> {
        let shape = shape.into();
        self.attempt("weight", || {
            require!(shape.is_constant(), "{name} {shape} depends on a count");
            let Some(known) = self.find(name, |value| value.origin == Origin::Weight) else {
                return self.value(name, dtype, shape, Origin::Weight);
            };
            let same = (known.dtype(), known.shape()) == (dtype, shape);
            require!(same, "{name} was {} {}", known.dtype(), known.shape());
            Ok(known)
        })
    }

    /// Declares `F32` state that optimizers train. Its first values are loaded by name, like a weight's.
    #[track_caller]
    pub fn parameter(&self, name: &str, shape: impl Into<Shape>) -> Tensor<'_> {
        self.attempt("parameter", || self.state(name, DType::F32, shape.into(), StateKind::Parameter))
    }

    /// Declares `F32` state that starts as zeros, unless the weights have a tensor of this name.
    #[track_caller]
    pub fn variable(&self, name: &str, shape: impl Into<Shape>) -> Tensor<'_> {
        self.attempt("variable", || self.state(name, DType::F32, shape.into(), StateKind::Variable))
    }

    /// Declares state, `[page, head, slot, head_dim]`, for [`Tensor::paged_attention`]. Its type is `F32`,
    /// `F16`, `BF16`, or, if `head_dim` is a multiple of 32, `Q8_0` or `Q4_0`.
    /// The slots of a page are a multiple of 32, so that kernels can read whole vectors of them.
    #[track_caller]
    pub fn pages(&self, name: &str, dtype: DType, shape: [usize; 4]) -> Tensor<'_> {
        self.attempt("pages", || {
            let known = matches!(dtype, DType::F32 | DType::F16 | DType::BF16 | DType::Q8_0 | DType::Q4_0);
            require!(known, "{name} is {dtype}, not F32, F16, BF16, Q8_0 or Q4_0");
            let ([_, _, slots, head_dim], block) = (shape, dtype.block_len());
            require!(
                head_dim.is_multiple_of(block),
                "{name} cannot be {dtype}: its heads have {head_dim} elements, not a multiple of {block}"
            );
            require!(slots.is_multiple_of(32), "a page of {name} has {slots} slots, not a multiple of 32");
            self.state(name, dtype, shape.into(), StateKind::Pages)
        })
    }

    /// The parameters declared so far, as they are when a run starts.
    pub fn parameters(&self) -> Vec<Tensor<'_>> {
        let states: Vec<_> = self.graph.borrow().states().collect();
        states
            .iter()
            .filter(|(_, kind)| *kind == StateKind::Parameter)
            .map(|&(id, _)| self.whole(id))
            .collect()
    }

    /// Declares a vector that the graph holds.
    #[track_caller]
    pub fn constant(&self, values: &[f32]) -> Tensor<'_> {
        let origin = Origin::Constant(values.into());
        self.attempt("constant", || self.value("", DType::F32, [values.len()].into(), origin))
    }

    /// Lets the caller read a tensor after each run: indices as `I32`, and anything else as `F32`.
    /// Only its first axis may depend on a count.
    #[track_caller]
    pub fn output<'g>(&'g self, name: &str, tensor: Tensor<'g>) {
        self.attempt("output", || {
            self.check_own(tensor)?;
            let tensor = tensor.viewable();
            let tensor =
                if tensor.is_whole() && tensor.origin() == Origin::Computed { tensor } else { tensor.copy() };
            let (value, shape) = (tensor.view().value, tensor.shape());
            require!(shape.is_gapless(), "only the first axis of {name} {shape} may depend on a count");
            if tensor.value().name.is_empty() {
                tensor.named(name);
            }
            let outputs = &mut self.graph.borrow_mut().outputs;
            require!(outputs.iter().all(|(known, _)| known != name), "there is already an output {name}");
            outputs.push((name.to_owned(), value));
            Ok(tensor)
        });
    }

    fn state(&self, name: &str, dtype: DType, shape: Shape, kind: StateKind) -> Attempt<'_> {
        require!(shape.is_constant(), "{name} {shape} depends on a count");
        let twin = self.find(name, |value| value.state_kind().is_some());
        require!(twin.is_none(), "there is already state called {name}");
        let first = ValueId(self.graph.borrow().values.len());
        self.value(name, dtype, shape, Origin::State { first, kind })
    }

    fn find(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Option<Tensor<'_>> {
        let found = self.graph.borrow().values.iter().position(|value| value.name == name && wanted(value));
        found.map(|index| self.whole(ValueId(index)))
    }
}
