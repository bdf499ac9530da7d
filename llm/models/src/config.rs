//! What every model has, whatever its architecture.

use kvern_files::Strings;

use crate::bounds::{MAX_CONTEXT, MAX_LAYERS, MAX_WIDTH};
use crate::error::{Fault, unsupported};
use crate::keys::Keys;
use crate::ngrams::NgramHash;

/// Whether each layer has RoPE.
pub(crate) const ROPE_PATTERN: &str = "attention.rope_pattern";

/// The sizes that a model shows to its callers. Those of its layers belong to its architecture.
#[derive(Clone, Debug)]
pub struct Config {
    /// The value of `general.architecture`.
    pub architecture: &'static str,
    /// The number of layers that are run.
    pub layers: usize,
    /// The length of an embedding.
    pub width: usize,
    /// The length of a text's embedding, which dense layers may make another.
    pub pooled_width: usize,
    /// The number of tokens, and so of logits.
    pub vocabulary: usize,
    /// The longest sequence that the model was made for.
    pub context_length: usize,
    /// Whether no position past that exists, since each has an embedding.
    pub has_fixed_context: bool,
    /// Whether a token sees only those before it. If not, a whole input must be in one step.
    pub causal: bool,
    /// How the model turns an input into one result, if it says.
    pub pooling: Option<Pooling>,
    /// Whether the ranking head reads the mean of an input's tokens, and not one of them.
    pub ranks_by_mean: bool,
    /// The outputs of the ranking head, or 0.
    pub labels: usize,
    /// The kinds of segment that a token can be in, or 0.
    pub segments: usize,
    /// The rows that its encoder makes of a window of sound, or 0 if it has none.
    pub source_len: usize,
    /// The bands of the spectrogram that the encoder reads.
    pub mel_bands: usize,
    /// What the rows of a picture see of each other.
    pub media_attention: MediaAttention,
    /// Whether those rows have positions in height and width.
    pub has_grid_positions: bool,
    /// The first layers, to whose results a row of a picture adds one more vector each.
    pub(crate) media_layers: usize,
    /// Whether it is only the [`DraftHead`](crate::DraftHead) of another model, and cannot run alone.
    pub only_drafts: bool,
    /// Layers after the last that only draft further tokens.
    pub(crate) draft_layers: usize,
    /// How a token's n-grams find their embeddings, if it has such.
    pub ngrams: Option<NgramHash>,
    /// Those of the [`RARE_KEYS`] that the architecture has read.
    obeyed: Vec<&'static str>,
}

impl Config {
    /// Reads and checks the keys, as those of a decoder.
    pub(crate) fn read(keys: Keys) -> Result<Self, Fault> {
        let blocks = keys.count("block_count", MAX_LAYERS, None)?;
        let mut draft_layers = keys.get("nextn_predict_layers")?.unwrap_or(0);
        // An assistant has draft layers alone, and projects their result to the width of the model that it serves.
        let only_drafts = draft_layers == blocks && keys.get::<usize>("embedding_length_out")?.is_some();
        if only_drafts {
            draft_layers = 0;
        }
        if draft_layers >= blocks {
            let expected = format!("less than the {blocks} layers");
            return Err(keys.invalid("nextn_predict_layers", expected).into());
        }
        let context_length = keys.count("context_length", MAX_CONTEXT, None)?;
        let width = keys.count("embedding_length", MAX_WIDTH, None)?;
        Ok(Self {
            context_length,
            vocabulary: keys.metadata.require::<&Strings>("tokenizer.ggml.tokens")?.len(),
            causal: true,
            pooling: Pooling::read(keys)?,
            labels: keys.get::<&Strings>("classifier.output_labels")?.map_or(0, Strings::len),
            only_drafts,
            draft_layers,
            ..Self::of_layers(keys.architecture, blocks - draft_layers, width)
        })
    }

    /// For a stack of layers that reads no tokens.
    pub(crate) fn of_layers(architecture: &'static str, layers: usize, width: usize) -> Self {
        Self {
            architecture,
            layers,
            width,
            pooled_width: width,
            vocabulary: 0,
            context_length: 0,
            has_fixed_context: false,
            causal: false,
            pooling: None,
            ranks_by_mean: false,
            labels: 0,
            segments: 0,
            source_len: 0,
            mel_bands: 0,
            media_attention: MediaAttention::Causal,
            has_grid_positions: false,
            media_layers: 0,
            only_drafts: false,
            draft_layers: 0,
            ngrams: None,
            obeyed: Vec::new(),
        }
    }

    /// The numbers that a row of a picture brings.
    pub fn media_width(&self) -> usize {
        self.width * (1 + self.media_layers)
    }

    /// Notes that the architecture obeys a key that most lack, and returns that key.
    pub(crate) fn obey(&mut self, key: &'static str) -> &'static str {
        self.obeyed.push(key);
        key
    }

    /// Refuses the keys that would change the result, and that the architecture has not read.
    pub(crate) fn refuse_unobeyed(&self, keys: Keys) -> Result<(), Fault> {
        for &(key, harmless, feature) in RARE_KEYS.iter().filter(|(key, ..)| !self.obeyed.contains(key)) {
            if let Some(value) = keys.get::<f32>(key)?.filter(|value| !harmless.contains(value)) {
                return unsupported!("{feature} ({} is {value})", keys.name(key));
            }
        }
        let turned: Vec<bool> = keys.get(ROPE_PATTERN)?.unwrap_or_default();
        if turned.contains(&false) && !self.obeyed.contains(&ROPE_PATTERN) {
            return unsupported!("layers without RoPE ({})", keys.name(ROPE_PATTERN));
        }
        Ok(())
    }

    /// Whether the model writes down speech, which is then all that it does.
    pub fn transcribes(&self) -> bool {
        self.source_len > 0
    }

    /// Whether the model writes text. If not, it embeds or ranks it.
    pub fn generates(&self) -> bool {
        self.causal && self.pooling.is_none()
    }
}

/// What the rows of a picture see of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaAttention {
    /// Each sees those before it, as tokens do.
    Causal,
    /// Each sees them all.
    Whole,
    /// Each sees them all in the sliding layers alone.
    WholeInWindows,
}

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
    fn read(keys: Keys) -> Result<Option<Self>, Fault> {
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

/// Keys that change the arithmetic in ways that few architectures or none have: the key, its harmless values, the feature.
const RARE_KEYS: &[(&str, &[f32], &str)] = &[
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
