//! How an answer is sampled, and where it stops.

use kvern_runtime::{CacheUse, ChatOptions, Input, Penalties, Request, Sampling};

/// How an answer is sampled, and where it stops. Settings mean what they do for `kvern run`.
///
/// One that is left alone takes the value that the model's file recommends, or else the default given
/// here. One that is out of range is an error when the answer starts.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    max_tokens: Option<usize>,
    stop: Vec<String>,
    thinking: Option<bool>,
    reasoning_budget: Option<usize>,
    seed: Option<u64>,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    min_p: Option<f32>,
    repeat_penalty: Option<f32>,
    presence_penalty: Option<f32>,
    frequency_penalty: Option<f32>,
    logit_bias: Vec<(u32, f32)>,
}

impl GenerateOptions {
    /// Random choices, until the model ends its answer or the context is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends the answer after this many tokens.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Adds a text that ends the answer and is left out of it. It is not sought in reasoning.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Sets the chat template's `enable_thinking` switch.
    pub fn thinking(self, on: bool) -> Self {
        Self { thinking: Some(on), ..self }
    }

    /// Closes the model's reasoning after this many tokens, so that it answers.
    pub fn reasoning_budget(self, tokens: usize) -> Self {
        Self { reasoning_budget: Some(tokens), ..self }
    }

    /// Makes the choices repeatable.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Divides the logits; 0 takes the likeliest token. The default is 0.8.
    pub fn temperature(self, temperature: f32) -> Self {
        Self { temperature: Some(temperature), ..self }
    }

    /// Keeps this many of the likeliest tokens; 0 keeps all. The default is 40.
    pub fn top_k(self, tokens: usize) -> Self {
        Self { top_k: Some(tokens), ..self }
    }

    /// Keeps this much probability, from the likeliest tokens. The default is 0.95.
    pub fn top_p(self, probability: f32) -> Self {
        Self { top_p: Some(probability), ..self }
    }

    /// Keeps tokens with at least this share of the likeliest one's probability. The default is 0.05.
    pub fn min_p(self, share: f32) -> Self {
        Self { min_p: Some(share), ..self }
    }

    /// Divides the positive logits of recent tokens, and multiplies their negative ones. The default is 1.
    pub fn repeat_penalty(self, factor: f32) -> Self {
        Self { repeat_penalty: Some(factor), ..self }
    }

    /// Subtracts from the logits of recent tokens. The default is 0.
    pub fn presence_penalty(self, amount: f32) -> Self {
        Self { presence_penalty: Some(amount), ..self }
    }

    /// Subtracts from a token's logit for each recent use. The default is 0.
    pub fn frequency_penalty(self, amount: f32) -> Self {
        Self { frequency_penalty: Some(amount), ..self }
    }

    /// Adds to a token's logit. Minus infinity rules it out.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.logit_bias.push((token, bias));
        self
    }

    pub(super) fn for_template(&self) -> ChatOptions {
        let variables = self.thinking.map(|on| ("enable_thinking".into(), on.into())).into_iter().collect();
        ChatOptions { variables, reasoning_budget: self.reasoning_budget, ..ChatOptions::default() }
    }

    /// A request whose sampling is `base`, with the settings that were given.
    pub(super) fn request(&self, input: Input, base: &Sampling) -> Request {
        let sampling = Sampling {
            logit_bias: self.logit_bias.clone(),
            penalties: Penalties {
                window: base.penalties.window,
                repeat: self.repeat_penalty.unwrap_or(base.penalties.repeat),
                frequency: self.frequency_penalty.unwrap_or(base.penalties.frequency),
                presence: self.presence_penalty.unwrap_or(base.penalties.presence),
            },
            top_k: self.top_k.unwrap_or(base.top_k),
            top_p: self.top_p.unwrap_or(base.top_p),
            min_p: self.min_p.unwrap_or(base.min_p),
            temperature: self.temperature.unwrap_or(base.temperature),
            seed: self.seed,
            ..base.clone()
        };
        Request {
            input,
            sampling,
            max_tokens: self.max_tokens,
            stop: self.stop.clone(),
            cache: CacheUse::Session,
            ..Request::default()
        }
    }
}
