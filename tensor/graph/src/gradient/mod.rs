//! Reverse-mode gradients, built as more nodes of the same graph.

mod rules;
mod windows;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use kvern_quant::DType;

use crate::builder::require;
use crate::{Builder, Node, Tensor, ValueId};

impl<'g> Tensor<'g> {
    /// The gradient of this one number with respect to each of `sources`, in its shape.
    ///
    /// A source is the whole of any tensor that is not `I32`, and gets zeros if the number does not depend on
    /// it. No shape on the way may depend on a count. It is a mistake if an op on the way has no gradient.
    #[track_caller]
    pub fn gradients(self, sources: &[Self]) -> Vec<Self> {
        self.builder.attempt_all("gradients", sources.len(), || {
            let found = self.backward(sources)?.into_iter().zip(sources);
            Ok(found
                .map(|(found, source)| found.unwrap_or_else(|| self.builder.full(source.shape(), 0.0)))
                .collect())
        })
    }

    /// Says that another weight holds the transpose of this one. A gradient then passes through a
    /// [`linear`](Self::linear) by this one as a `linear` by that, whose quantised kernels are faster than widening.
    #[doc(hidden)]
    pub fn with_transpose(self, transpose: Self) -> Self {
        self.builder.transposes.borrow_mut().insert(self.view().value, transpose.handle());
        self
    }

    fn stored_transpose(self) -> Option<Self> {
        self.builder.tensor_at(*self.builder.transposes.borrow().get(&self.view().value)?)
    }

    /// The gradients, with `None` for a source that this number does not depend on.
    pub(crate) fn backward(self, sources: &[Self]) -> Result<Vec<Option<Self>>, String> {
        let (builder, loss) = (self.builder, self.shape());
        require!(loss.is_constant() && loss.max_len() == 1, "{loss} is not one number");
        for &source in sources {
            builder.check_own(source)?;
            let whole = builder.graph.borrow().covers(&source.view());
            require!(
                whole && source.dtype() != DType::I32,
                "{source:?} is not the whole of a tensor of floats"
            );
            require!(source.shape().is_constant(), "{} depends on a count", source.shape());
        }
        let nodes = 0..builder.graph.borrow().nodes.len();
        let varying = sources.iter().map(|source| source.view().value).collect();
        let mut pass = Backward { builder, varying, gradients: HashMap::new() };
        pass.mark(nodes.clone());
        pass.add(self, builder.full(loss, 1.0))?;
        pass.propagate(nodes)?;
        let found = |source: &Self| Some(pass.gradients.get(&source.view().value)?.reshaped(source.shape()));
        Ok(sources.iter().map(found).collect())
    }
}

struct Backward<'g> {
    builder: &'g Builder,
    /// The values that change smoothly with the sources.
    varying: HashSet<ValueId>,
    /// What the nodes visited so far give each value, in its shape.
    gradients: HashMap<ValueId, Tensor<'g>>,
}

impl<'g> Backward<'g> {
    fn mark(&mut self, nodes: Range<usize>) {
        let graph = self.builder.graph.borrow();
        for node in &graph.nodes[nodes] {
            if !rules::is_flat(node.op) && node.inputs.iter().any(|view| self.varying.contains(&view.value)) {
                self.varying.extend(node.outputs.iter().filter(|&&value| graph[value].dtype != DType::I32));
            }
        }
    }

    fn propagate(&mut self, nodes: Range<usize>) -> Result<(), String> {
        for index in nodes.rev() {
            let node = self.builder.graph.borrow().nodes[index].clone();
            let reached = node.outputs.iter().any(|value| self.gradients.contains_key(value));
            if reached && !rules::is_flat(node.op) && !self.builder.has_failed() {
                self.visit(&node)?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, node: &Node) -> Result<(), String> {
        let builder = self.builder;
        let operands: Vec<Tensor> = node.inputs.iter().map(|view| builder.tensor(view.clone())).collect();
        let varying = |operand: &usize| self.varying.contains(&node.inputs[*operand].value);
        let wanted: Vec<usize> = (0..operands.len()).filter(varying).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        if let Some(counted) = node.inputs.iter().find(|view| !view.shape.is_constant()) {
            return Err(format!("{} on {} depends on a count", node.op.name(), counted.shape));
        }
        let missing = || format!("{}, built at {}, has no gradient", node.op.name(), node.location);
        if node.outputs.iter().any(|&value| builder.whole(value).value().state_kind().is_some()) {
            return Err(missing());
        }
        if node.op.is_composite() && !rules::has_shortcut(node.op, &wanted) {
            return self.visit_definition(node);
        }
        let (result, gradient) = (builder.whole(node.output()), self.gradients[&node.output()]);
        let label = format!("gradient of {}", result.value().name).trim_end_matches(" of ").to_owned();
        let first_new = builder.graph.borrow().nodes.len();
        for operand in wanted {
            let share = rules::share(node.op, &operands, operand, result, gradient).ok_or_else(missing)?;
            self.add(operands[operand], share)?;
        }
        let new: Vec<ValueId> = builder.graph.borrow().nodes[first_new..].iter().map(Node::output).collect();
        new.into_iter().for_each(|value| _ = builder.whole(value).named(&label));
        Ok(())
    }

    /// Builds a composite op's definition beside it, and goes back through that instead.
    fn visit_definition(&mut self, node: &Node) -> Result<(), String> {
        let first_new = self.builder.graph.borrow().nodes.len();
        let results = self.builder.define(node);
        let nodes = first_new..self.builder.graph.borrow().nodes.len();
        self.mark(nodes.clone());
        for (result, output) in results.into_iter().zip(&node.outputs) {
            if let Some(&gradient) = self.gradients.get(output) {
                self.add(result, gradient)?;
            }
        }
        self.propagate(nodes)
    }

    /// Adds the gradient of a view to that of the value which it shows.
    fn add(&mut self, tensor: Tensor<'g>, gradient: Tensor<'g>) -> Result<(), String> {
        let (view, shape) = (tensor.view(), tensor.value().shape);
        if self.varying.contains(&view.value) && !self.builder.has_failed() {
            require!(shape.is_constant(), "{shape} depends on a count");
            let share = windows::onto_value(gradient, &view, shape);
            self.gradients.entry(view.value).and_modify(|sum| *sum = *sum + share).or_insert(share);
        }
        Ok(())
    }
}
