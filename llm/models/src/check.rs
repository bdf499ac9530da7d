//! The check that a file holds the tensors that its model's graph declares, and no others.

use std::collections::HashSet;

use kvern_graph::BuildError;
use kvern_quant::DType;

use crate::cache::CacheLayout;
use crate::config::Config;
use crate::error::{Fault, invalid, unsupported};
use crate::network::{self, Declarations, Forward, Tensors};
use crate::rope::{DIVISORS, LONG_DIVISORS, SHORT_DIVISORS};
use crate::tensor::LazyTensor;
use crate::weights::{Weights, layer_of};

/// Encoders for images and sound, and their projectors, which text never passes through.
const OTHER_MODALITIES: &[&str] = &["v.", "a.", "mm."];
/// The endings of what other programs need to quantise activations or the cache to FP8 or FP4. kvern does neither.
const ACTIVATION_SCALES: &[&str] = &[".input_scale", ".k_scale", ".v_scale"];

/// Checks every name, type and shape, without reading any data. Returns the caches that the layers declared.
pub(crate) fn check_tensors(
    weights: &mut Weights,
    config: &Config,
    model: &dyn Forward,
) -> Result<CacheLayout, Fault> {
    if config.only_drafts {
        return check_draft_head(weights, config, model).map(|_| CacheLayout::default());
    }
    let layers: HashSet<usize> = weights.tensors.keys().filter_map(|name| layer_of(name)).collect();
    if let Some(layer) = (0..config.layers).find(|layer| !layers.contains(layer)) {
        let key = format!("{}.block_count", config.architecture);
        return invalid!("the tensors blk.{layer}.* are missing, though {key} counts that layer");
    }
    let declared = network::survey(model, config, |name| weights.has(name)).map_err(unrunnable)?;
    check_declared(weights, config, &declared, |name| !is_outside_model(name, config))?;
    Ok(declared.cache)
}

/// The same for a file's draft head, if it has one. Of several draft layers, only the first is used.
pub(crate) fn check_draft_head(
    weights: &mut Weights,
    config: &Config,
    model: &dyn Forward,
) -> Result<Option<CacheLayout>, Fault> {
    let is_in_head = |name: &str| match config.draft_layers {
        0 => config.only_drafts,
        _ => layer_of(name) == Some(config.layers),
    };
    if !weights.tensors.keys().any(|name| is_in_head(name)) {
        return Ok(None);
    }
    let declared = network::survey_draft(model, config, |name| weights.has(name)).map_err(unrunnable)?;
    let Some(declared) = declared else {
        return unsupported!("an MTP head in the {} architecture", config.architecture);
    };
    let CacheLayout { windows, states, is_borrowed, .. } = &declared.cache;
    if !states.is_empty() || !(windows.is_empty() || *is_borrowed) {
        return unsupported!("an MTP head with a sliding or recurrent layer");
    }
    check_declared(weights, config, &declared, is_in_head)?;
    Ok(Some(declared.cache))
}

pub(crate) fn unrunnable(error: BuildError) -> Fault {
    Fault::Invalid(format!("the model's sizes cannot be run: {}", error.cause()))
}

/// Checks the tensors that a graph declared, and that it declared all those that `belong` to it.
pub(crate) fn check_declared(
    weights: &mut Weights,
    config: &Config,
    declared: &Declarations,
    belong: impl Fn(&str) -> bool,
) -> Result<(), Fault> {
    for (name, shape) in &declared.tensors {
        check_tensor(weights, config, name, shape)?;
    }
    let known: HashSet<&String> =
        declared.tensors.iter().map(|(name, _)| name).chain(&declared.ignored).collect();
    let mut names =
        weights.tensors.keys().filter(|name| !ACTIVATION_SCALES.iter().any(|end| name.ends_with(end)));
    match names.find(|name| !known.contains(name) && belong(name)) {
        Some(name) => invalid!(
            "tensor {} has no place in a {} model of {} layers, and ignoring it could change the result",
            name.escape_debug(),
            config.architecture,
            config.layers
        ),
        None => Ok(()),
    }
}

/// Checks the only data that is read before a run: the divisors of RoPE's frequencies.
pub(crate) fn check_divisors(weights: &Weights) -> Result<(), Fault> {
    for name in [DIVISORS, LONG_DIVISORS, SHORT_DIVISORS] {
        let divisors = weights.values(name).unwrap_or_default();
        if let Some(divisor) = divisors.into_iter().find(|divisor| divisor.is_nan() || *divisor <= 0.0) {
            return invalid!("tensor {name} holds {divisor}, but must hold positive numbers");
        }
    }
    Ok(())
}

fn check_tensor(weights: &mut Weights, config: &Config, name: &str, shape: &[usize]) -> Result<(), Fault> {
    let Some(LazyTensor { entry, .. }) = weights.tensors.get_mut(name) else {
        return invalid!("tensor {name} is missing");
    };
    if matches!(entry.dtype(), None | Some(DType::I32)) {
        return unsupported!("the tensor type {} (in {name})", entry.type_name.escape_debug());
    }
    // GGUF's writers differ on whether a matrix of one row keeps its first axis.
    let significant = |shape: &[usize]| shape.iter().copied().skip_while(|&len| len == 1).collect::<Vec<_>>();
    if significant(&entry.shape) != significant(shape) {
        let sizes = format!("{}'s sizes and vocabulary", config.architecture);
        return invalid!("tensor {name} has the shape {:?}, but {sizes} need {shape:?}", entry.shape);
    }
    entry.shape = shape.into();
    Ok(())
}

/// Whether a tensor belongs to another modality, or to a layer that only drafts.
fn is_outside_model(name: &str, config: &Config) -> bool {
    match layer_of(name) {
        Some(layer) => (config.layers..config.layers + config.draft_layers).contains(&layer),
        None => !config.transcribes() && OTHER_MODALITIES.iter().any(|prefix| name.starts_with(prefix)),
    }
}
