//! From transformers' RoPE settings to GGUF's keys and tensors of divisors.

use super::importer::{Importer, head_dim};
use super::json::Json;
use crate::bounds::MAX_CONTEXT;
use crate::error::{Fault, unsupported};
use crate::rope::{self, BASE, FACTOR, KIND, Llama3Scaling, ORIGINAL_CONTEXT};
use crate::tensor::LazyTensor;

const ORIGINAL: &str = "original_max_position_embeddings";
const PART: &str = "partial_rotary_factor";
/// The divisor that stops a pair from turning.
const STILL: f32 = 1e30;

impl Importer<'_> {
    /// The RoPE of a class that turns whole heads.
    pub fn rope(&mut self) -> Result<(), Fault> {
        // transformers ignores a part in these classes, and other engines obey it, so no result is known to be right.
        match self.rope_settings("full_attention")?.get::<f64>(PART)? {
            Some(part) if part != 1.0 => unsupported!("a {PART} of {part} in config.json"),
            _ => self.partial_rope(),
        }
    }

    /// The RoPE of a class that may turn only the start of each head.
    pub fn partial_rope(&mut self) -> Result<(), Fault> {
        let settings = self.rope_settings("full_attention")?;
        let part = settings.get::<f64>(PART)?.unwrap_or(1.0).clamp(0.0, 1.0);
        let dims = (head_dim(&self.config)? as f64 * part) as usize;
        self.set("rope.dimension_count", dims as u32);
        self.rope_over(dims, &settings)
    }

    /// The RoPE of sliding layers that have their own.
    pub fn local_rope(&mut self) -> Result<(), Fault> {
        let own =
            self.config.object("rope_parameters")?.map_or(Ok(None), |all| all.object("sliding_attention"))?;
        let Some(own) = own else {
            return self.copy::<f32>(&[("rope_local_base_freq", "rope.freq_base_swa")]);
        };
        if kind(&own)?.is_some_and(|kind| kind != "default")
            || own.get(PART)?.is_some_and(|part: f64| part != 1.0)
        {
            return unsupported!("scaled or partial RoPE in its sliding layers");
        }
        self.set("rope.freq_base_swa", own.get("rope_theta")?.unwrap_or(rope::DEFAULT_BASE));
        Ok(())
    }

    /// How many pairs turn by each axis of a position.
    pub fn rope_sections(&mut self, usual: [usize; 3]) -> Result<(), Fault> {
        let given = self.rope_settings("full_attention")?.get("mrope_section")?;
        let mut sections: Vec<i32> = given.unwrap_or(usual.map(|pairs| pairs as i32).into());
        sections.resize(4, 0);
        self.set(rope::SECTIONS, sections);
        Ok(())
    }

    /// The settings for a type of layer, wherever this `config.json` has them.
    pub fn rope_settings(&self, layer_type: &str) -> Result<Json, Fault> {
        // transformers 5 moved them into one object. It too prefers the older name.
        let all = self.config.object("rope_scaling")?.or(self.config.object("rope_parameters")?);
        let all = all.unwrap_or_else(|| self.config.empty());
        let mut settings = all.object(layer_type)?.unwrap_or(all);
        for key in ["rope_theta", PART] {
            self.config.get::<f64>(key)?.into_iter().for_each(|value| settings.assume(key, value));
        }
        Ok(settings)
    }

    /// The RoPE of a class that applies YaRN's `mscale_all_dim` to all of a head, and not just to what it turns.
    pub fn rope_with_scaled_scores(&mut self) -> Result<(), Fault> {
        self.rope()?;
        let settings = self.rope_settings("full_attention")?;
        let Some(strength) = settings.get::<f32>("mscale_all_dim")?.filter(|&strength| strength != 0.0)
        else {
            return Ok(());
        };
        match kind(&settings)?.as_deref() {
            None | Some("default") => return Ok(()),
            Some("yarn") => self.set(rope::LOG_MULTIPLIER, 0.1 * strength),
            Some(other) => return unsupported!("mscale_all_dim with the RoPE scaling type {other:?}"),
        }
        if !self.has(rope::YARN_MAGNITUDE) {
            self.set(rope::YARN_MAGNITUDE, rope::yarn_magnitude(settings.require("factor")?, 1.0) as f32);
        }
        Ok(())
    }

    /// Writes the base and the scaling of a RoPE over `dims` elements.
    pub fn rope_over(&mut self, dims: usize, settings: &Json) -> Result<(), Fault> {
        let base = settings.get("rope_theta")?.unwrap_or(f64::from(rope::DEFAULT_BASE));
        self.set(BASE, base as f32);
        let context = self.config.count("max_position_embeddings", MAX_CONTEXT)?;
        let original: u32 = self.config.get(ORIGINAL)?.or(settings.get(ORIGINAL)?).unwrap_or(context);
        let stretch = settings.get("factor")?.unwrap_or(f64::from(context) / f64::from(original));
        match kind(settings)?.as_deref() {
            None if settings.get::<f64>("factor")?.is_some() => settings.require("rope_type")?,
            None | Some("default") => {}
            Some("linear") => {
                self.set(KIND, "linear");
                self.set(FACTOR, settings.require::<f32>("factor")?);
            }
            // Early Phi-3 checkpoints call LongRoPE by other names.
            Some(_) if settings.get::<Vec<f32>>("long_factor")?.is_some() => {
                self.set(ORIGINAL_CONTEXT, original);
                let usual = (1.0 + stretch.max(1.0).ln() / f64::from(original).ln()).sqrt();
                self.set(
                    "rope.scaling.attn_factor",
                    settings.get("attention_factor")?.unwrap_or(usual as f32),
                );
                self.divisors(rope::SHORT_DIVISORS, &settings.require::<Vec<f32>>("short_factor")?);
                self.divisors(rope::LONG_DIVISORS, &settings.require::<Vec<f32>>("long_factor")?);
            }
            Some("yarn") => {
                self.set(ORIGINAL_CONTEXT, original);
                self.yarn(settings, stretch)?;
            }
            Some("llama3") => {
                let scaling = Llama3Scaling {
                    factor: settings.require("factor")?,
                    original_context: original.into(),
                    low_turns: settings.require("low_freq_factor")?,
                    high_turns: settings.require("high_freq_factor")?,
                };
                self.divisors(rope::DIVISORS, &scaling.divisors(base, dims));
            }
            Some("proportional") => {
                let turning = (settings.get(PART)?.unwrap_or(1.0) * dims as f64 / 2.0) as usize;
                let factor = settings.get("factor")?.unwrap_or(1.0);
                let divisor = |pair| if pair < turning { factor } else { STILL };
                self.divisors(rope::DIVISORS, &(0..dims / 2).map(divisor).collect::<Vec<_>>());
            }
            Some(other) => return unsupported!("the RoPE scaling type {other:?}"),
        }
        Ok(())
    }

    fn yarn(&mut self, settings: &Json, factor: f64) -> Result<(), Fault> {
        let nonzero = |key| settings.get::<f32>(key).map(|value| value.filter(|&value| value != 0.0));
        let magnitude = |strength: f32| rope::yarn_magnitude(factor, strength.into());
        let strengths = nonzero("mscale")?.zip(nonzero("mscale_all_dim")?);
        let ratio = strengths.map(|(over, under)| (magnitude(over) / magnitude(under)) as f32);

        self.set(KIND, "yarn");
        self.set(FACTOR, factor as f32);
        self.set("rope.scaling.yarn_truncate", settings.get("truncate")?.unwrap_or(true));
        for (key, value) in [
            ("attn_factor", settings.get("attention_factor")?.or(ratio)),
            ("log_multiplier", strengths.map(|(_, under)| under)),
            ("beta_fast", nonzero("beta_fast")?),
            ("beta_slow", nonzero("beta_slow")?),
        ] {
            value.into_iter().for_each(|value| self.set(&format!("rope.scaling.yarn_{key}"), value));
        }
        Ok(())
    }

    fn divisors(&mut self, name: &str, divisors: &[f32]) {
        self.weights.insert(name, LazyTensor::vector(divisors));
    }
}

fn kind(settings: &Json) -> Result<Option<String>, Fault> {
    Ok(settings.get("rope_type")?.or(settings.get("type")?))
}
