//! Keys that switch on a feature, and those for features that kvern lacks.

use kvern_graph::Activation;

use super::MAX_CONTEXT;
use crate::error::{Fault, unsupported};
use crate::keys::Keys;
use crate::rope::ORIGINAL_CONTEXT;

/// Keys that change the arithmetic in ways the decoder lacks: the key, its harmless values, the feature.
const UNSUPPORTED_KEYS: &[(&str, &[f32], &str)] = &[
    ("attention.max_alibi_bias", &[0.0], "ALiBi"),
    ("attention.clamp_kqv", &[0.0], "clamped attention"),
    ("embedding_scale", &[0.0, 1.0], "scaled embeddings"),
    ("residual_scale", &[0.0, 1.0], "scaled residuals"),
    ("logit_scale", &[0.0, 1.0], "scaled logits"),
    ("embedding_length_out", &[0.0], "a projection of its embeddings"),
    ("expert_weights_scale", &[0.0, 1.0], "scaled expert weights"),
    ("expert_gating_func", &[0.0, 1.0], "a router that is no softmax"),
    ("expert_group_count", &[0.0, 1.0], "groups of experts"),
    ("rope.scaling.mscale", &[0.0, 1.0], "Ollama's variant of YaRN's magnitude"),
    ("rope.scaling.alpha", &[0.0], "NTK RoPE scaling"),
    ("rope.scaling.yarn_ext_factor", &[-1.0, 1.0], "partial YaRN extrapolation"),
];

/// How the hidden states of an input become one result. The numbers are GGUF's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// Their mean.
    Mean = 1,
    /// The first token's.
    Cls = 2,
    /// The last token's.
    Last = 3,
    /// The scores of the ranking head.
    Rank = 4,
}

impl Pooling {
    pub(super) fn read(keys: Keys) -> Result<Option<Self>, Fault> {
        let Some(number) = keys.get::<u32>("pooling_type")?.filter(|&number| number != 0) else {
            return Ok(None);
        };
        let all = [Self::Mean, Self::Cls, Self::Last, Self::Rank];
        match all.into_iter().find(|&pooling| pooling as u32 == number) {
            None => unsupported!("the pooling type {number}"),
            known => Ok(known),
        }
    }
}

pub(super) fn refuse_unsupported(keys: Keys) -> Result<(), Fault> {
    for &(key, harmless, feature) in UNSUPPORTED_KEYS {
        if let Some(value) = keys.get::<f32>(key)?.filter(|value| !harmless.contains(value)) {
            return unsupported!("{feature} ({} is {value})", keys.name(key));
        }
    }
    const ROPE_PATTERN: &str = "attention.rope_pattern";
    if keys.get::<Vec<bool>>(ROPE_PATTERN)?.is_some_and(|turned| turned.contains(&false)) {
        return unsupported!("layers without RoPE ({})", keys.name(ROPE_PATTERN));
    }
    Ok(())
}

/// The activation that the file names, as transformers does.
pub(super) fn activation(keys: Keys) -> Result<Option<Activation>, Fault> {
    Ok(Some(match keys.get("hidden_activation")? {
        None => return Ok(None),
        Some("silu" | "swish" | "swiglu") => Activation::Silu,
        Some("gelu") => Activation::Gelu,
        Some("gelu_new" | "gelu_pytorch_tanh") => Activation::GeluTanh,
        Some("relu") => Activation::Relu,
        Some(other) => return unsupported!("the activation {other:?}"),
    }))
}

pub(super) fn query_growth(keys: Keys) -> Result<Option<(f32, usize)>, Fault> {
    match keys.positive_unless_zero("attention.temperature_scale")? {
        Some(rate) => Ok(Some((rate, keys.count(ORIGINAL_CONTEXT, MAX_CONTEXT, None)?))),
        None => Ok(None),
    }
}
