//! What can go wrong in the engine.

use std::fmt;
use std::ops::Range;

use kvern_plan::BadNumber;
use kvern_quant::DType;

/// A failure. After any of them the engine is still usable.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A sequence would outgrow its context.
    #[error("the prompt has {tokens} tokens, but the context holds {context}")]
    ContextExceeded {
        /// The tokens that it would hold.
        tokens: usize,
        /// The most that it may.
        context: usize,
    },
    /// There is no token to continue from.
    #[error("the prompt is empty")]
    EmptyPrompt,
    /// A token id is out of range.
    #[error("the token {token} is outside the vocabulary, which has {vocabulary} tokens")]
    UnknownToken {
        /// The id.
        token: u32,
        /// The number of tokens.
        vocabulary: usize,
    },
    /// A logit is NaN or infinite, or the numeric checks found such a number on the way to one.
    #[error(
        "the model computed NaN or an infinity; its weights may be damaged, so fetch or convert it again{}",
        .0.as_ref().map(|fault| format!(". {fault}")).unwrap_or_default()
    )]
    NotFinite(Option<FirstFault>),
    /// A setting of the sampler is out of range.
    #[error("{0}")]
    Sampling(String),
    /// Biases and penalties left no token.
    #[error("the logit biases rule out every token")]
    NothingToSample,
    /// A grammar was refused, or proved too complex part of the way through an answer.
    #[error(transparent)]
    Grammar(#[from] kvern_grammar::Error),
    /// An option or a batch is out of range.
    #[error("{what} is {found}, but must be from {least} to {most}")]
    OutOfRange {
        /// What was counted.
        what: &'static str,
        /// The count.
        found: usize,
        /// The lowest allowed.
        least: usize,
        /// The highest allowed.
        most: usize,
    },
    /// A step needs more pages than other sequences have left.
    #[error("the KV cache is full")]
    CacheFull,
    /// The device has no memory for the cache to grow into.
    #[error(
        "{cause}. The cache had room for {tokens} tokens, so `--ctx-size {tokens}` would fit; for more, lower `--gpu-layers`"
    )]
    DeviceFull {
        /// What was asked for, and what was free.
        cause: kvern_plan::Error,
        /// What all sequences held, and what was kept for later prompts.
        tokens: usize,
    },
    /// The encoder failed on a picture, with this message.
    #[error("a picture could not be encoded: {0}")]
    Media(String),
    /// A batch breaks a rule of [`Engine::forward`](crate::Engine::forward).
    #[error("a batch is malformed: {0}")]
    Batch(&'static str),
    /// The KV cache cannot hold this type.
    #[error("the KV cache can be F16, BF16, F32, Q8_0 or Q4_0, not {0}")]
    CacheType(DType),
    /// Logits were asked of a model that has none.
    #[error("this {0} model embeds or ranks text, and cannot write or score it: use `kvern embed`")]
    NotGenerative(&'static str),
    /// Ranks were asked of a model without that head.
    #[error("this model has no ranking head, so it cannot rank: use a reranker, or another --pooling")]
    NoRankingHead,
    /// A draft model spells this token otherwise than the main one.
    #[error("the draft model has another vocabulary: its token {0} differs; take a model of the same family")]
    DraftVocabulary(u32),
    /// A model for speech was given text.
    #[error("this model transcribes speech, and does nothing else: use `kvern transcribe`")]
    OnlyTranscribes,
    /// A draft head was given as the model.
    #[error("this file is only the draft head of another model: name that model, and give this one with -md")]
    OnlyDrafts,
    /// The engine has no draft head, or it has failed.
    #[error("there is no draft head")]
    NoDraftHead,
    /// The model's graph could not be built.
    #[error(transparent)]
    Graph(#[from] kvern_graph::BuildError),
    /// The back end failed.
    #[error(transparent)]
    Backend(#[from] kvern_plan::Error),
}

/// The first number in the computation of a sequence that was NaN or infinite.
#[derive(Debug)]
pub struct FirstFault {
    /// The positions of the tokens in the step that computed it. Its index counts rows from the first.
    pub positions: Range<usize>,
    /// The node, the tensor and the index.
    pub number: Box<BadNumber>,
}

impl fmt::Display for FirstFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { positions: Range { start, end }, number } = self;
        write!(f, "In the step over positions {start} to {}, {number}", end - 1)
    }
}

pub(crate) fn check_range(what: &'static str, found: usize, least: usize, most: usize) -> Result<(), Error> {
    if (least..=most).contains(&found) { Ok(()) } else { Err(Error::OutOfRange { what, found, least, most }) }
}

/// Refuses a prompt that is empty, longer than the context or not in the vocabulary.
pub fn check_prompt_tokens(tokens: &[u32], context: usize, vocabulary: usize) -> Result<(), Error> {
    if tokens.is_empty() {
        return Err(Error::EmptyPrompt);
    }
    check_context(tokens.len(), context)?;
    check_tokens(tokens.iter().copied(), vocabulary)
}

pub(crate) fn check_context(tokens: usize, context: usize) -> Result<(), Error> {
    if tokens <= context { Ok(()) } else { Err(Error::ContextExceeded { tokens, context }) }
}

pub(crate) fn check_tokens(mut tokens: impl Iterator<Item = u32>, vocabulary: usize) -> Result<(), Error> {
    let unknown = tokens.find(|&token| token as usize >= vocabulary);
    unknown.map_or(Ok(()), |token| Err(Error::UnknownToken { token, vocabulary }))
}
