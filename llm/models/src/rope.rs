//! Rotary position embedding: every kind of scaling comes down to a table of frequencies and a magnitude.

use std::f64::consts::TAU;

use kvern_base::log;
use kvern_files::Metadata;

use crate::bounds::MAX_CONTEXT;
use crate::error::{Fault, unsupported};
use crate::keys::Keys;

/// The optional tensor that holds a divisor for each frequency, as Llama 3's scaling needs.
pub(crate) const DIVISORS: &str = "rope_freqs.weight";
/// LongRoPE's divisors for a context within the original one, and for a longer one.
pub(crate) const SHORT_DIVISORS: &str = "rope_factors_short.weight";
pub(crate) const LONG_DIVISORS: &str = "rope_factors_long.weight";
pub(crate) const DEFAULT_BASE: f32 = 10_000.0;

pub(crate) const BASE: &str = "rope.freq_base";
pub(crate) const KIND: &str = "rope.scaling.type";
pub(crate) const FACTOR: &str = "rope.scaling.factor";
pub(crate) const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";
pub(crate) const YARN_MAGNITUDE: &str = "rope.scaling.yarn_attn_factor";
pub(crate) const LOG_MULTIPLIER: &str = "rope.scaling.yarn_log_multiplier";
/// How many pairs turn by time, by height and by width.
pub(crate) const SECTIONS: &str = "rope.dimension_sections";
const TRUNCATE: &str = "rope.scaling.yarn_truncate";

pub(crate) struct Frequencies {
    /// The turn from one position to the next, for each pair of a head that turns, before any tensor of divisors.
    pub radians: Vec<f32>,
    /// The context that the model had before it was stretched.
    pub original_context: usize,
    /// What turned queries and keys are multiplied by.
    pub magnitude: f32,
}

/// Where YaRN's blend of kept and slowed pairs starts and ends.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RampEnds {
    /// On whole pairs.
    Rounded,
    Exact,
}

impl Frequencies {
    pub fn read(
        keys: Keys,
        head_dim: usize,
        context_length: usize,
        usual_ends: RampEnds,
    ) -> Result<Self, Fault> {
        let (dims, base) = dims_and_base(keys, "", head_dim)?;
        // Early files have the second key.
        let factor = keys.positive_unless_zero(FACTOR)?.or(keys.positive_unless_zero("rope.scale_linear")?);
        let factor = f64::from(factor.unwrap_or(1.0));
        let original_context = keys.count(ORIGINAL_CONTEXT, MAX_CONTEXT, Some(context_length))?;
        let mut magnitude = keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0);

        // How far each pair moves from its own frequency (0) to the one slowed by `factor` (1).
        let slowed = match keys.get(KIND)?.unwrap_or("linear") {
            "none" | "longrope" => vec![0.0; dims / 2],
            "linear" => vec![1.0; dims / 2],
            "yarn" => {
                let cancelled = keys.positive_unless_zero(LOG_MULTIPLIER)?.unwrap_or(0.0);
                let usual = yarn_magnitude(factor, 1.0) / yarn_magnitude(factor, cancelled.into());
                magnitude *= given_yarn_magnitude(keys, usual as f32)?;
                let truncates = keys.get(TRUNCATE)?.unwrap_or(usual_ends == RampEnds::Rounded);
                yarn_ramp(keys, dims, base, original_context, truncates)?
            }
            other => return unsupported!("the RoPE scaling type {other:?}"),
        };
        let scale = |(frequency, slowed): (f64, f64)| (frequency * (1.0 - slowed + slowed / factor)) as f32;
        let radians = frequencies(base, dims).zip(slowed).map(scale).collect();
        Ok(Self { radians, original_context, magnitude })
    }

    /// The unscaled RoPE that some models give their sliding layers.
    pub fn read_local(keys: Keys, head_dim: usize) -> Result<Self, Fault> {
        Ok(Self::unscaled(dims_and_base(keys, "_swa", head_dim)?))
    }

    /// The same, for a model whose sliding layers have the others' base unless the file gives them one.
    pub fn read_unscaled(keys: Keys, head_dim: usize) -> Result<Self, Fault> {
        let suffix = if keys.get::<f32>("rope.freq_base_swa")?.is_some() { "_swa" } else { "" };
        Ok(Self::unscaled(dims_and_base(keys, suffix, head_dim)?))
    }

    fn unscaled((dims, base): (usize, f64)) -> Self {
        let radians = frequencies(base, dims).map(|frequency| frequency as f32).collect();
        Self { radians, original_context: MAX_CONTEXT, magnitude: 1.0 }
    }

    /// See [`Rope::move_magnitude_to_scores`](crate::blocks::Rope::move_magnitude_to_scores). Such a file's multiplier
    /// includes YaRN's tenth.
    pub fn move_magnitude_to_scores(&mut self, keys: Keys) -> Result<f32, Fault> {
        let is_yarn = keys.get(KIND)? == Some("yarn");
        let Some(multiplier) = keys.positive_unless_zero(LOG_MULTIPLIER)?.filter(|_| is_yarn) else {
            return Ok(1.0);
        };
        let factor = keys.positive_unless_zero(FACTOR)?.unwrap_or(1.0);
        self.magnitude = given_yarn_magnitude(keys, 1.0)?;
        Ok(yarn_magnitude(factor.into(), 10.0 * f64::from(multiplier)).powi(2) as f32)
    }
}

fn dims_and_base(keys: Keys, suffix: &str, head_dim: usize) -> Result<(usize, f64), Fault> {
    let [dims_key, base_key] = ["rope.dimension_count", BASE].map(|key| format!("{key}{suffix}"));
    let dims = keys.count(&dims_key, head_dim, Some(head_dim))?;
    if !dims.is_multiple_of(2) {
        return Err(keys.invalid(&dims_key, "even").into());
    }
    let base = keys.positive(&base_key)?.unwrap_or(DEFAULT_BASE);
    if base <= 1.0 {
        return Err(keys.invalid(&base_key, "greater than 1").into());
    }
    Ok((dims, base.into()))
}

fn frequencies(base: f64, dims: usize) -> impl Iterator<Item = f64> {
    (0..dims / 2).map(move |pair| base.powf(-2.0 * pair as f64 / dims as f64))
}

/// YaRN (Peng et al., 2023) keeps the pairs that turn often within the original context, slows those that
/// turn less than once, and blends the ones between.
fn yarn_ramp(
    keys: Keys,
    dims: usize,
    base: f64,
    original: usize,
    truncates: bool,
) -> Result<Vec<f64>, Fault> {
    let pair_with = |key: &str, default: f32| -> Result<f64, Fault> {
        let turns = f64::from(keys.positive(key)?.unwrap_or(default));
        Ok(dims as f64 * (original as f64 / (turns * TAU)).ln() / (2.0 * base.ln()))
    };
    let first = pair_with("rope.scaling.yarn_beta_fast", 32.0)?.max(0.0);
    let last = pair_with("rope.scaling.yarn_beta_slow", 1.0)?.min(dims as f64 - 1.0);
    let (first, last) = if truncates { (first.floor(), last.ceil()) } else { (first, last) };
    let length = (last - first).max(0.001);
    Ok((0..dims / 2).map(|pair| ((pair as f64 - first) / length).clamp(0.0, 1.0)).collect())
}

/// llama.cpp's converter writes two settings under one key: `attention_factor`, which in transformers replaces
/// the magnitude, and `attn_factor`, which transformers ignores. llama.cpp ignores both. `truncate` is a setting
/// of transformers alone, which our import always writes, so beside it the key is taken as the former.
fn given_yarn_magnitude(keys: Keys, usual: f32) -> Result<f32, Fault> {
    let Some(given) = keys.positive(YARN_MAGNITUDE)? else { return Ok(usual) };
    if keys.get::<bool>(TRUNCATE)?.is_some() {
        return Ok(given);
    }
    if (given - usual).abs() > 1e-3 {
        log::warn!(
            "ignoring {}, as llama.cpp does; if the model's config.json has attention_factor, use its \
             safetensors or `kvern convert`",
            keys.name(YARN_MAGNITUDE)
        );
    }
    Ok(usual)
}

/// YaRN's correction for the flatter attention of a longer context.
pub(crate) fn yarn_magnitude(factor: f64, strength: f64) -> f64 {
    1.0 + 0.1 * strength * factor.max(1.0).ln()
}

/// Llama 3's scaling, which like YaRN goes by the turns a pair makes within the original context.
pub(crate) struct Llama3Scaling {
    pub factor: f64,
    pub original_context: f64,
    /// Pairs with fewer turns are slowed by the whole factor.
    pub low_turns: f64,
    /// Pairs with more turns are kept.
    pub high_turns: f64,
}

impl Llama3Scaling {
    /// The contents of [`DIVISORS`].
    pub fn divisors(&self, base: f64, dims: usize) -> Vec<f32> {
        let divisor = |frequency: f64| {
            let kept = match self.original_context * frequency / TAU {
                turns if turns <= self.low_turns => 0.0,
                turns if turns >= self.high_turns => 1.0,
                turns => (turns - self.low_turns) / (self.high_turns - self.low_turns),
            };
            (kept + (1.0 - kept) / self.factor).recip() as f32
        };
        frequencies(base, dims).map(divisor).collect()
    }
}

/// A caller's changes to a model's RoPE settings. `None` keeps the model's own.
#[derive(Clone, Debug, Default)]
pub struct RopeOverrides {
    /// The kind of scaling: `none`, `linear` or `yarn`.
    pub scaling: Option<String>,
    /// How many times longer the context becomes: `--rope-scale`, or one over `--rope-freq-scale`.
    pub factor: Option<f32>,
    /// The base of the frequencies.
    pub base: Option<f32>,
    /// The context length before YaRN stretches it.
    pub original_context: Option<u32>,
}

impl RopeOverrides {
    pub(crate) fn apply(&self, architecture: &str, metadata: &mut Metadata) {
        let name = |key| format!("{architecture}.{key}");
        if let Some(factor) = self.factor {
            metadata.insert(name(FACTOR), factor);
            // A factor that the caller asks for must not be cancelled by the file.
            if metadata.value(&name(KIND)) == Some(&"none".into()) {
                metadata.insert(name(KIND), "linear");
            }
        }
        if let Some(scaling) = &self.scaling {
            metadata.insert(name(KIND), scaling.as_str());
        }
        if let Some(base) = self.base {
            metadata.insert(name(BASE), base);
        }
        if let Some(length) = self.original_context {
            metadata.insert(name(ORIGINAL_CONTEXT), length);
        }
    }
}
