//! Gradients and optimizers.

use std::mem::MaybeUninit;

use kvern::{AdamW, Optimizer, Sgd};

use super::draft::{build, inspect};
use super::{kvern_graph, kvern_tensor};
use crate::pointers::{Buffer, check_array};
use crate::sized::{self, Growing};
use crate::status::{Failure, Result, guard, kvern_status};

/// A rule that moves parameters against their gradients, as in PyTorch.
pub type kvern_optimizer_kind = u32;

/// Stochastic gradient descent. With momentum it keeps the variable NAME.velocity for each parameter.
pub const KVERN_OPTIMIZER_SGD: kvern_optimizer_kind = 1;
/// Adam with decoupled weight decay. It keeps the variables NAME.mean, NAME.mean_square and NAME.shares.
pub const KVERN_OPTIMIZER_ADAMW: kvern_optimizer_kind = 2;

/// An optimizer's settings. Start from kvern_optimizer_init, and leave those of other kinds at 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvern_optimizer {
    pub size: usize,
    pub kind: kvern_optimizer_kind,
    /// For SGD, the share of a parameter that is added to its gradient; the default is 0.
    /// For AdamW, the share, times the rate, that each step takes away; the default is 0.01.
    pub weight_decay: f32,
    /// For SGD, the share of each step that carries over to the next. The default is 0.
    pub momentum: f32,
    /// For AdamW, how much of the running mean and mean square each step keeps. The defaults are 0.9 and 0.999.
    pub betas: [f32; 2],
    /// For AdamW, what is added to the root mean square. The default is 1e-8.
    pub epsilon: f32,
}

// SAFETY: it has only numbers: its size, and then six of four bytes.
unsafe impl Growing for kvern_optimizer {
    const DEFAULT: Self =
        Self { size: 0, kind: 0, weight_decay: 0.0, momentum: 0.0, betas: [0.0; 2], epsilon: 0.0 };
}

/// Sets the defaults of a kind: `kvern_optimizer_init(&optimizer, sizeof optimizer, KVERN_OPTIMIZER_ADAMW)`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_optimizer_init(
    optimizer: *mut kvern_optimizer,
    size: usize,
    kind: kvern_optimizer_kind,
) -> kvern_status {
    guard(|| {
        check_array(optimizer, 1, "optimizer")?;
        let AdamW { betas, epsilon, weight_decay, .. } = AdamW::new();
        let plain = kvern_optimizer { kind, ..Growing::DEFAULT };
        let defaults = match kind {
            KVERN_OPTIMIZER_SGD => plain,
            KVERN_OPTIMIZER_ADAMW => kvern_optimizer { betas, epsilon, weight_decay, ..plain },
            _ => return Err(Failure::unknown(kind, "kvern_optimizer_kind")),
        };
        // SAFETY: by the header's rules.
        unsafe { sized::write(defaults, optimizer, size, "optimizer") }
    })
}

/// Gives the parameters declared so far, as they are when a run starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_graph_parameters(
    graph: *mut kvern_graph,
    parameters: *mut kvern_tensor,
    capacity: usize,
    len: Option<&mut MaybeUninit<usize>>,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        inspect(graph, |g| Buffer::new(parameters, capacity, len)?.fill(&g.numbers(&g.builder.parameters())))
    }
}

/// Fills `gradients` with that of `loss`, one number, with respect to each of `len` `sources`, in its shape.
///
/// A source is the whole of any tensor that is not KVERN_I32, and gets zeros if the loss does not depend on it.
/// No shape on the way may have a count. It is a mistake if an op on the way has no gradient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_gradients(
    graph: *mut kvern_graph,
    loss: kvern_tensor,
    sources: *const kvern_tensor,
    len: usize,
    gradients: *mut kvern_tensor,
) -> kvern_status {
    // SAFETY: by the header's rules. The sources are read before `gradients`, which may be the same, is borrowed.
    unsafe {
        build(graph, |g| {
            let found = g.tensor(loss)?.gradients(&g.tensors(sources, len, "sources")?);
            Buffer::new(gradients, len, None)?.fill(&g.numbers(&found))
        })
    }
    .0
}

/// Has each run update every parameter that `loss`, one number, depends on. The learning `rate` is [1].
/// Those parameters can no longer be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_minimize(
    graph: *mut kvern_graph,
    optimizer: *const kvern_optimizer,
    loss: kvern_tensor,
    rate: kvern_tensor,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        build(graph, |g| {
            let (loss, rate) = (g.tensor(loss)?, g.tensor(rate)?);
            match rule(optimizer)? {
                Rule::Sgd(rule) => rule.minimize(loss, rate),
                Rule::AdamW(rule) => rule.minimize(loss, rate),
            }
            Ok(())
        })
    }
    .0
}

/// Has each run update `len` `parameters` from their `gradients`, at the learning `rate` [1].
/// The parameters can no longer be read, so each is replaced in its array by its next version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvern_apply_gradients(
    graph: *mut kvern_graph,
    optimizer: *const kvern_optimizer,
    parameters: *mut kvern_tensor,
    gradients: *const kvern_tensor,
    len: usize,
    rate: kvern_tensor,
) -> kvern_status {
    // SAFETY: by the header's rules.
    unsafe {
        build(graph, |g| {
            let (current, rate) = (g.tensors(parameters, len, "parameters")?, g.tensor(rate)?);
            let pairs: Vec<_> = current.into_iter().zip(g.tensors(gradients, len, "gradients")?).collect();
            let next = match rule(optimizer)? {
                Rule::Sgd(rule) => rule.apply(&pairs, rate),
                Rule::AdamW(rule) => rule.apply(&pairs, rate),
            };
            Buffer::new(parameters, len, None)?.fill(&g.numbers(&next))
        })
    }
    .0
}

enum Rule {
    Sgd(Sgd),
    AdamW(AdamW),
}

/// `optimizer` must be null or valid.
unsafe fn rule(optimizer: *const kvern_optimizer) -> Result<Rule> {
    check_array(optimizer, 1, "optimizer")?;
    // SAFETY: the contract is the same.
    let kvern_optimizer { kind, weight_decay, momentum, betas, epsilon, .. } =
        unsafe { sized::read(optimizer, "optimizer") }?;
    match kind {
        KVERN_OPTIMIZER_SGD if (betas, epsilon) != ([0.0; 2], 0.0) => {
            Err(Failure::argument("SGD has no betas or epsilon"))
        }
        KVERN_OPTIMIZER_SGD => Ok(Rule::Sgd(Sgd::new().momentum(momentum).weight_decay(weight_decay))),
        KVERN_OPTIMIZER_ADAMW if momentum != 0.0 => {
            Err(Failure::argument("AdamW has betas, and no momentum"))
        }
        KVERN_OPTIMIZER_ADAMW => {
            Ok(Rule::AdamW(AdamW::new().betas(betas).epsilon(epsilon).weight_decay(weight_decay)))
        }
        _ => Err(Failure::unknown(kind, "kvern_optimizer_kind")),
    }
}
