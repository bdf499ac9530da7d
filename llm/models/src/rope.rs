//! Rotary position embedding: every kind of scaling comes down to a table of frequencies and a magnitude.

use std::f64::consts::TAU;

use kvern_files::Metadata;
use kvern_graph::Pairing;

use crate::config::MAX_CONTEXT;
use crate::error::{Fault, invalid, unsupported};
use crate::keys::Keys;

/// The optional tensor that holds a divisor for each frequency, as Llama 3's scaling needs.
pub(crate) const DIVISORS: &str = "rope_freqs.weight";
pub(crate) const DEFAULT_BASE: f32 = 10_000.0;

const BASE: &str = "rope.freq_base";
const KIND: &str = "rope.scaling.type";
const FACTOR: &str = "rope.scaling.factor";
const ORIGINAL_CONTEXT: &str = "rope.scaling.original_context_length";

#[derive(Clone, Debug)]
pub(crate) struct Rope {
    /// Radians a position, for each pair of a head that turns.
    pub frequencies: Vec<f32>,
    /// What turned queries and keys are multiplied by.
    pub magnitude: f32,
    pub pairing: Pairing,
}

impl Rope {
    pub fn read(keys: Keys, head_dim: usize, context_length: usize, pairing: Pairing) -> Result<Self, Fault> {
        let dims = keys.count("rope.dimension_count", head_dim, Some(head_dim))?;
        if !dims.is_multiple_of(2) {
            return Err(keys.invalid("rope.dimension_count", "even").into());
        }
        let base = keys.positive(BASE)?.unwrap_or(DEFAULT_BASE);
        if base <= 1.0 {
            return Err(keys.invalid(BASE, "greater than 1").into());
        }
        let (base, factor) = (f64::from(base), scaling_factor(keys)?);
        let mut magnitude = keys.positive("rope.scaling.attn_factor")?.unwrap_or(1.0);

        // How far each pair moves from its own frequency (0) to the one slowed by `factor` (1).
        let slowed = match keys.get(KIND)?.unwrap_or("linear") {
            "none" => vec![0.0; dims / 2],
            "linear" => vec![1.0; dims / 2],
            "yarn" => {
                let given = keys.positive("rope.scaling.yarn_attn_factor")?;
                magnitude *= given.unwrap_or(yarn_magnitude(factor, 1.0) as f32);
                yarn_ramp(keys, dims, base, context_length)?
            }
            other => return unsupported!("the RoPE scaling type {other:?}"),
        };
        let scale = |(frequency, slowed): (f64, f64)| (frequency * (1.0 - slowed + slowed / factor)) as f32;
        Ok(Self { frequencies: frequencies(base, dims).zip(slowed).map(scale).collect(), magnitude, pairing })
    }

    /// Applies the contents of [`DIVISORS`].
    pub fn divide(&mut self, divisors: &[f32]) -> Result<(), Fault> {
        for (frequency, divisor) in self.frequencies.iter_mut().zip(divisors) {
            if divisor.is_nan() || *divisor <= 0.0 {
                return invalid!("tensor {DIVISORS} holds {divisor}, but must hold positive numbers");
            }
            *frequency /= divisor;
        }
        Ok(())
    }
}

fn frequencies(base: f64, dims: usize) -> impl Iterator<Item = f64> {
    (0..dims / 2).map(move |pair| base.powf(-2.0 * pair as f64 / dims as f64))
}

fn scaling_factor(keys: Keys) -> Result<f64, Fault> {
    // Early files have the second key, and some write 0 for "not scaled".
    for key in [FACTOR, "rope.scale_linear"] {
        if keys.get(key)? != Some(0.0_f32)
            && let Some(factor) = keys.positive(key)?
        {
            return Ok(factor.into());
        }
    }
    Ok(1.0)
}

/// YaRN (Peng et al., 2023) keeps the pairs that turn often within the original context, slows those that
/// turn less than once, and blends the ones between.
fn yarn_ramp(keys: Keys, dims: usize, base: f64, context_length: usize) -> Result<Vec<f64>, Fault> {
    let original = keys.count(ORIGINAL_CONTEXT, MAX_CONTEXT, Some(context_length))? as f64;
    let pair_with = |turns: f32| dims as f64 * (original / (f64::from(turns) * TAU)).ln() / (2.0 * base.ln());
    let first = pair_with(keys.positive("rope.scaling.yarn_beta_fast")?.unwrap_or(32.0)).floor().max(0.0);
    let last = pair_with(keys.positive("rope.scaling.yarn_beta_slow")?.unwrap_or(1.0)).ceil();
    let length = (last.min(dims as f64 - 1.0) - first).max(0.001);
    Ok((0..dims / 2).map(|pair| ((pair as f64 - first) / length).clamp(0.0, 1.0)).collect())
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
