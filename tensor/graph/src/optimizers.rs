//! Steps of training, built into the graph: each run computes the gradients and updates the parameters.
//!
//! What an optimizer remembers is held in variables, so saving a session's state lets training resume.

use crate::builder::{Attempt, require};
use crate::{Builder, Op, Operand, Tensor};

/// A rule that moves parameters against their gradients. Other crates cannot implement it.
pub trait Optimizer: Rule {
    /// Updates each parameter from the gradient beside it, at a learning `rate` that is a number or `[1]`.
    /// Returns their next versions, for these can no longer be read.
    #[track_caller]
    fn apply<'g>(&self, gradients: &[(Tensor<'g>, Tensor<'g>)], rate: impl Operand<'g>) -> Vec<Tensor<'g>> {
        let Some(builder) = gradients.first().map(|(parameter, _)| parameter.builder) else {
            return Vec::new();
        };
        builder.attempt_all("optimizer", gradients.len(), || {
            let rate = rate.tensor(builder).float();
            require!(rate.shape() == [1].into(), "the learning rate {} is not one number", rate.shape());
            let step = |&(parameter, gradient): &(Tensor<'g>, Tensor<'g>)| {
                let (wanted, given) = (parameter.dense_state_shape()?, gradient.shape());
                require!(wanted == given, "the gradient {given} does not fit the parameter {wanted}");
                self.step(builder, parameter, gradient.dense(), rate)
            };
            gradients.iter().map(step).collect()
        })
    }

    /// Updates every parameter that `loss`, one number, depends on.
    #[track_caller]
    fn minimize<'g>(&self, loss: Tensor<'g>, rate: impl Operand<'g>) {
        loss.builder.attempt_all("gradients", 0, || {
            let parameters = loss.builder.parameters();
            let found = parameters.iter().zip(loss.backward(&parameters)?);
            let pairs: Vec<_> =
                found.filter_map(|(&parameter, gradient)| Some((parameter, gradient?))).collect();
            require!(!pairs.is_empty(), "the loss depends on no parameter");
            self.apply(&pairs, rate);
            Ok(Vec::new())
        });
    }
}

/// What an optimizer does to one parameter. It is not exported, which seals [`Optimizer`].
pub trait Rule {
    fn step<'g>(
        &self,
        g: &'g Builder,
        parameter: Tensor<'g>,
        gradient: Tensor<'g>,
        rate: Tensor<'g>,
    ) -> Attempt<'g>;
}

/// Stochastic gradient descent, as in PyTorch. By default it has no momentum or weight decay.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Sgd {
    momentum: f32,
    weight_decay: f32,
}

impl Sgd {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the share of each step that carries over to the next, in the variable `NAME.velocity`.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// Sets the share of a parameter that is added to its gradient.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }
}

impl Optimizer for Sgd {}

impl Rule for Sgd {
    fn step<'g>(
        &self,
        g: &'g Builder,
        parameter: Tensor<'g>,
        gradient: Tensor<'g>,
        rate: Tensor<'g>,
    ) -> Attempt<'g> {
        let Self { momentum, weight_decay } = *self;
        require!(momentum >= 0.0 && weight_decay >= 0.0, "{self:?} has a setting below zero");
        let mut direction = if weight_decay == 0.0 { gradient } else { gradient + parameter * weight_decay };
        if momentum != 0.0 {
            let velocity = g.variable(&format!("{}.velocity", parameter.value().name), parameter.shape());
            direction = velocity.assign(direction + velocity * momentum);
        }
        Ok(parameter.assign(parameter - direction * rate))
    }
}

/// Adam with decoupled weight decay, as in PyTorch and with its defaults: betas of 0.9 and 0.999, an epsilon
/// of 1e-8 and a weight decay of 0.01. It keeps the variables `NAME.mean`, `NAME.mean_square` and `NAME.shares`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct AdamW {
    #[doc(hidden)]
    pub betas: [f32; 2],
    #[doc(hidden)]
    pub epsilon: f32,
    #[doc(hidden)]
    pub weight_decay: f32,
}

impl Default for AdamW {
    fn default() -> Self {
        Self { betas: [0.9, 0.999], epsilon: 1e-8, weight_decay: 0.01 }
    }
}

impl AdamW {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how much of the running mean, and of the running mean square, each step keeps.
    pub fn betas(self, betas: [f32; 2]) -> Self {
        Self { betas, ..self }
    }

    /// Sets what is added to the root mean square.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets the share of a parameter, times the rate, that each step takes away.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay, ..self }
    }
}

impl Optimizer for AdamW {}

impl Rule for AdamW {
    fn step<'g>(
        &self,
        g: &'g Builder,
        parameter: Tensor<'g>,
        gradient: Tensor<'g>,
        rate: Tensor<'g>,
    ) -> Attempt<'g> {
        let fading = self.betas.iter().all(|beta| (0.0..1.0).contains(beta));
        require!(
            fading && self.epsilon >= 0.0 && self.weight_decay >= 0.0,
            "{self:?} has a setting out of range"
        );
        let variable = |part: &str, shape| g.variable(&format!("{}.{part}", parameter.value().name), shape);
        let [mean, mean_square] = ["mean", "mean_square"].map(|part| variable(part, parameter.shape()));
        // The running means of 1, which are 1 − βᵗ without the rounding of a power near 1.
        let shares = variable("shares", [2].into());
        let shares =
            shares.assign(shares * g.constant(&self.betas) + g.constant(&self.betas.map(|beta| 1.0 - beta)));
        let operands = [gradient, rate, shares.slice(0, 0..1), shares.slice(0, 1..2)];
        Ok(g.update(Op::AdamW(*self), &[parameter, mean, mean_square], &operands, None)?[0])
    }
}
