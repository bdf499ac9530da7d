//! What a front end asks of a model.

use std::sync::Arc;

use crate::{CacheUse, ChatOptions, Grammar, Message, Norm, Sampling, Trigger};

/// An input, and how to answer it. Only `input` matters for [`Input::Pool`].
#[derive(Clone, Debug)]
pub struct Request {
    /// What the model reads.
    pub input: Input,
    /// How tokens are chosen. [`Builder::sampling`](crate::Builder::sampling) gives what the model recommends.
    pub sampling: Sampling,
    /// The most tokens in an answer. The context caps it.
    pub max_tokens: Option<usize>,
    /// Whether a conversation that leaves its answer too little of the context loses its oldest turns.
    pub drops_turns: bool,
    /// Strings that end an answer's text and are left out of it. They never cut reasoning or a call.
    pub stop: Vec<String>,
    /// What an answer's text must look like.
    pub grammar: Option<Grammar>,
    /// If there are any, the grammar is lazy: it applies only from the first of them on.
    pub triggers: Vec<Trigger>,
    /// The answers to each prompt, which is computed once for all. Each has the next seed.
    pub choices: usize,
    /// Gives each token's logprob, and those of this many of the likeliest.
    pub logprobs: Option<usize>,
    /// With `logprobs`, also gives those of the prompt, none of which can then come from the cache.
    pub prompt_logprobs: bool,
    /// Spells control tokens out in the text.
    pub show_control: bool,
    /// Control tokens that are spelled out even without that.
    pub shown_tokens: Vec<u32>,
    /// How much of each of the model's adapters applies. If empty, their defaults do.
    pub adapter_scales: Vec<f32>,
    /// How it uses the KV cache.
    pub cache: CacheUse,
    /// It shares the cache only with requests that have the same salt.
    pub cache_salt: [u8; 32],
}

/// What a model reads.
#[derive(Clone, Debug)]
pub enum Input {
    /// A conversation, which goes through the chat template. Reasoning and calls are parsed out of its answer.
    Chat(Box<Chat>),
    /// Texts, each continued as it is. One gets BOS if the model wants it, and may spell control tokens.
    Prompts(Vec<Text>),
    /// Code with a gap to fill.
    Infill(Infill),
    /// Passages to embed or to rank.
    Pool(Pool),
}

/// A conversation.
#[derive(Clone, Debug, Default)]
pub struct Chat {
    /// Its turns.
    pub messages: Vec<Message>,
    /// Its tools, and the switches of reasoning and of the template.
    pub options: ChatOptions,
}

/// Strings and token ids in a row. Only a string that comes first can get BOS.
#[derive(Clone, Debug, Default)]
pub struct Text(pub Vec<Piece>);

/// A part of a [`Text`].
#[derive(Clone, Debug)]
pub enum Piece {
    /// It is tokenized.
    String(String),
    /// They are taken as they are.
    Tokens(Vec<u32>),
}

/// The prompt that asks a code model for what lies between two texts.
#[derive(Clone, Debug, Default)]
pub struct Infill {
    /// The text before the gap.
    pub prefix: String,
    /// The text after it.
    pub suffix: String,
    /// The name and text of other files that the model should see.
    pub files: Vec<(String, String)>,
}

/// Passages, each of which gets a vector.
#[derive(Clone, Debug)]
pub struct Pool {
    /// What is embedded or ranked.
    pub passages: Vec<Passage>,
    /// Without one, a passage that is longer than the context is refused.
    pub truncation: Option<Truncation>,
    /// Which of the model's prompts goes before each text, if not its default one. The empty name is that of none.
    pub prompt_name: Option<String>,
    /// Keeps only this many of an embedding's first numbers.
    pub dimensions: Option<usize>,
    /// How an embedding is then scaled. Ranking scores never are.
    pub norm: Norm,
}

/// How passages lose their ends. Any special tokens around a text stay.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truncation {
    /// The most tokens in a passage, if fewer than the context holds.
    pub tokens: Option<usize>,
    /// The most of those that a pair's document may have.
    pub document_tokens: Option<usize>,
}

impl Pool {
    /// Passages whose embeddings are whole, and of unit length.
    pub fn new(passages: Vec<Passage>) -> Self {
        Self { passages, truncation: None, prompt_name: None, dimensions: None, norm: Norm::EUCLIDEAN }
    }
}

/// What one vector is made from.
#[derive(Clone, Debug)]
pub enum Passage {
    /// A text, in which a control token's spelling is that token, as it is for transformers.
    Text(String),
    /// Exactly these tokens.
    Tokens(Vec<u32>),
    /// For a reranker. Neither text can make a control token.
    Pair {
        /// What is sought.
        query: Arc<str>,
        /// What may answer it.
        document: Arc<str>,
    },
}

impl Default for Request {
    fn default() -> Self {
        Self {
            input: Input::Prompts(Vec::new()),
            sampling: Sampling::default(),
            max_tokens: None,
            drops_turns: false,
            stop: Vec::new(),
            grammar: None,
            triggers: Vec::new(),
            choices: 1,
            logprobs: None,
            prompt_logprobs: false,
            show_control: false,
            shown_tokens: Vec::new(),
            adapter_scales: Vec::new(),
            cache: CacheUse::Prefix,
            cache_salt: [0; 32],
        }
    }
}

impl From<Input> for Request {
    fn from(input: Input) -> Self {
        Self { input, ..Self::default() }
    }
}

impl Input {
    /// A conversation with no tools, and the template's own switches.
    pub fn chat(messages: Vec<Message>) -> Self {
        Chat { messages, options: ChatOptions::default() }.into()
    }

    /// One string, or one list of tokens.
    pub fn prompt(text: impl Into<Text>) -> Self {
        Self::Prompts(vec![text.into()])
    }

    /// Passages whose embeddings are whole, and of unit length.
    pub fn pool(passages: Vec<Passage>) -> Self {
        Self::Pool(Pool::new(passages))
    }
}

impl From<Chat> for Input {
    fn from(chat: Chat) -> Self {
        Self::Chat(Box::new(chat))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(vec![Piece::String(text)])
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        String::from(text).into()
    }
}

impl From<Vec<u32>> for Text {
    fn from(tokens: Vec<u32>) -> Self {
        Self(vec![Piece::Tokens(tokens)])
    }
}
