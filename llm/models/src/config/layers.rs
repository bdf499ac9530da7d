//! The sizes of a model's layers, and of the blocks in them.

use kvern_files::Value;

use super::{Design, MAX_EXPERTS, MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::error::{Fault, unsupported};
use crate::keys::Keys;
use crate::rope::Rope;

/// How a layer passes information between tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mixer {
    /// Attention over the whole sequence.
    Full,
    /// Attention over the window.
    Sliding,
    Delta(Delta),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerSizes {
    pub mixer: Mixer,
    pub kv_heads: usize,
    /// The width inside a dense feed-forward block.
    pub ffn_width: usize,
    /// If not, it attends to the keys and values of the last layer of its kind that does.
    pub owns_cache: bool,
}

impl LayerSizes {
    pub fn read(
        keys: Keys,
        layers: usize,
        heads: usize,
        experts: Option<Experts>,
        design: &Design,
        has_window: bool,
    ) -> Result<Vec<Self>, Fault> {
        const KV_HEADS: &str = "attention.head_count_kv";
        let kv_heads = keys.counts(KV_HEADS, layers, MAX_HEADS, Some(heads))?;
        if !kv_heads.iter().all(|&kv_heads| heads.is_multiple_of(kv_heads)) {
            return Err(keys.invalid(KV_HEADS, format!("a divisor of the {heads} heads")).into());
        }
        let ffn_widths =
            keys.counts("feed_forward_length", layers, MAX_WIDTH, experts.map(|experts| experts.width))?;
        let slides = if has_window { sliding_layers(keys, layers, design)? } else { vec![false; layers] };
        let layer = |index: usize| Self {
            mixer: if slides[index] { Mixer::Sliding } else { Mixer::Full },
            kv_heads: kv_heads[index],
            ffn_width: ffn_widths[index],
            owns_cache: true,
        };
        Ok((0..layers).map(layer).collect())
    }
}

fn sliding_layers(keys: Keys, layers: usize, design: &Design) -> Result<Vec<bool>, Fault> {
    const PATTERN: &str = "attention.sliding_window_pattern";
    let period = match keys.metadata.value(&keys.name(PATTERN)) {
        Some(Value::Array(_)) => return Ok(keys.each_layer(PATTERN, layers)?.unwrap_or_default()),
        Some(_) => keys.count(PATTERN, MAX_LAYERS, None)?,
        None => design.window_period,
    };
    Ok((1..=layers).map(|number| !number.is_multiple_of(period)).collect())
}

/// The heads of one kind of attention layer.
#[derive(Clone, Debug)]
pub(crate) struct Heads {
    pub dim: usize,
    pub rope: Option<Rope>,
}

impl Heads {
    pub fn read(keys: Keys, design: &Design, default_dim: usize, context: usize) -> Result<Self, Fault> {
        let dim = Self::read_dim(keys, "", default_dim)?;
        let rope = design.pairing.map(|_| Rope::read(keys, dim, context, design.yarn_truncates));
        Ok(Self { dim, rope: rope.transpose()? })
    }

    /// The heads of sliding layers that have a RoPE of their own, which is never scaled.
    pub fn read_local(keys: Keys, default_dim: usize) -> Result<Self, Fault> {
        let dim = Self::read_dim(keys, "_swa", default_dim)?;
        Ok(Self { dim, rope: Some(Rope::read_local(keys, dim)?) })
    }

    fn read_dim(keys: Keys, suffix: &str, default: usize) -> Result<usize, Fault> {
        let dim = keys.count(&format!("attention.key_length{suffix}"), MAX_HEAD_DIM, Some(default))?;
        match keys.count(&format!("attention.value_length{suffix}"), MAX_HEAD_DIM, Some(dim))? {
            same if same == dim => Ok(dim),
            other => unsupported!("a value_length of {other} beside a key_length of {dim}"),
        }
    }
}

/// A mixture of feed-forward blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Experts {
    pub count: usize,
    /// How many a token passes through.
    pub used: usize,
    pub width: usize,
    /// Whether the weights of those add up to one.
    pub normalized: bool,
    /// The width of a further block that every token passes through, behind a gate.
    pub shared_width: Option<usize>,
}

impl Experts {
    pub fn read(keys: Keys) -> Result<Option<Self>, Fault> {
        if keys.get("expert_count")?.unwrap_or(0_usize) == 0 {
            return Ok(None);
        }
        let count = keys.count("expert_count", MAX_EXPERTS, None)?;
        let width_key = match keys.get("expert_feed_forward_length")?.unwrap_or(0_usize) {
            0 => "feed_forward_length",
            _ => "expert_feed_forward_length",
        };
        Ok(Some(Self {
            count,
            used: keys.count("expert_used_count", count, None)?,
            width: keys.count(width_key, MAX_WIDTH, None)?,
            normalized: keys.get("expert_weights_norm")?.unwrap_or(true),
            shared_width: None,
        }))
    }
}

/// A gated delta layer (Yang et al., 2024): a short convolution, then a matrix for each head that decays and
/// is corrected token by token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Delta {
    pub key_heads: usize,
    pub value_heads: usize,
    pub dim: usize,
    pub taps: usize,
}

impl Delta {
    const MAX_TAPS: usize = 64;

    pub fn read(keys: Keys) -> Result<Self, Fault> {
        let key_heads = keys.count("ssm.group_count", MAX_HEADS, None)?;
        let value_heads = keys.count("ssm.time_step_rank", MAX_HEADS, None)?;
        if !value_heads.is_multiple_of(key_heads) {
            return Err(keys
                .invalid("ssm.group_count", format!("a divisor of the {value_heads} heads"))
                .into());
        }
        let dim = keys.count("ssm.state_size", MAX_HEAD_DIM, None)?;
        if keys.count("ssm.inner_size", MAX_WIDTH, None)? != value_heads * dim {
            return unsupported!("recurrent values whose length is not their keys' {dim}");
        }
        match keys.count("ssm.conv_kernel", Self::MAX_TAPS, None)? {
            1 => Err(keys.invalid("ssm.conv_kernel", "at least 2").into()),
            taps => Ok(Self { key_heads, value_heads, dim, taps }),
        }
    }

    /// The queries, keys and values of a token, which are convolved together.
    pub fn channels(self) -> usize {
        (2 * self.key_heads + self.value_heads) * self.dim
    }

    pub fn state_len(self) -> usize {
        (self.taps - 1) * self.channels() + self.value_heads * self.dim * self.dim
    }
}
