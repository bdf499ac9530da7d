//! A model that transcribes, on a back end. It holds one window of sound at a time.

use kvern_models::{GraphLimits, Model};
use kvern_plan::{Backend, Session};
use kvern_quant::DType;

use crate::Error;
use crate::lone_batch::{LoneBatch, encoder_cache_type};

/// An encoder, and a decoder that attends to its latest output.
pub struct SpeechEngine {
    encoder: Session,
    decoder: Session,
    source_len: usize,
    /// The encoder's output, until the decoder has cached it.
    source: Vec<f32>,
    /// The tokens that the decoder has cached.
    tokens: Vec<u32>,
}

impl SpeechEngine {
    /// Loads the weights and plans both graphs. Keys and values are cached as `cache_type`.
    pub fn new(model: &Model, backend: &dyn Backend, cache_type: DType) -> Result<Self, Error> {
        let (source_len, context) = (model.config().source_len, model.config().context_length);
        let encoder_limits =
            GraphLimits::one_sequence(source_len, 1, encoder_cache_type(backend, cache_type));
        Ok(Self {
            encoder: Session::new(backend, model.encoder_graph(&encoder_limits)?, model)?,
            decoder: Session::new(
                backend,
                model.graph(&GraphLimits::one_sequence(context, 1, cache_type))?,
                model,
            )?,
            source_len,
            source: Vec::new(),
            tokens: Vec::new(),
        })
    }

    /// Takes a new window, as `[band, frame]`.
    pub fn listen(&mut self, spectrogram: &[f32]) -> Result<(), Error> {
        self.tokens.clear();
        let batch = LoneBatch { rows: 0..self.source_len, features: spectrogram, ..LoneBatch::default() };
        batch.run(&mut self.encoder)?.clone_into(&mut self.source);
        Ok(())
    }

    /// The logits that follow `tokens`, which must fit the context. It computes only those that the latest call lacked.
    pub fn logits(&mut self, tokens: &[u32]) -> Result<&[f32], Error> {
        let (_, earlier) = tokens.split_last().ok_or(Error::EmptyPrompt)?;
        let cached = self.tokens.iter().zip(earlier).take_while(|(ours, theirs)| ours == theirs).count();
        self.tokens.truncate(cached);
        let new = &tokens[cached..];
        let batch = LoneBatch {
            rows: cached..tokens.len(),
            outputs: new.len() - 1..new.len(),
            tokens: new,
            features: &self.source,
            places: &[],
            source_len: self.source_len,
        };
        let logits = batch.run(&mut self.decoder)?;
        self.source.clear();
        self.tokens.extend(new);
        Ok(logits)
    }
}
