//! A loaded language model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use kvern_runtime::{CacheUse, EncodeOptions, Request, Runtime, Sampling};

use super::errors::runtime_error;
use super::{Answer, GenerateOptions, Message, ModelOptions, Prompt};
use crate::{Profile, Result};

const AS_PROMPT: EncodeOptions = EncodeOptions { add_bos: true, parse_special: true };

/// A language model on a device. Dropping it frees everything.
///
/// [`chat`](Self::chat), [`complete`](Self::complete) and [`generate`](Self::generate) write one answer at a time. They
/// keep the tokens of the latest prompt and answer, and compute only what a new prompt adds to them.
/// [`submit`](Self::submit) writes many at once.
///
/// ```
/// use kvern::{GenerateOptions, Message, Model};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = kvern_models::testing::TinyModel::default().write_in(folder.path());
/// let mut model = Model::load(path)?;
/// let options = GenerateOptions::new().temperature(0.2).max_tokens(8);
///
/// let mut messages = vec![Message::user("Name a river.")];
/// messages.push(Message::assistant(model.chat(&messages, &options)?.text()?));
/// messages.push(Message::user("And another?"));
/// assert!(model.chat(&messages, &options)?.cached_tokens() > 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Model {
    runtime: Arc<Runtime>,
    recommended: Sampling,
}

impl Model {
    /// Loads a GGUF file, a safetensors folder or, if nothing is at that path, a model of Ollama's or the hub name
    /// `owner/name[:TAG]`.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &ModelOptions::new())
    }

    /// [`load`](Self::load), with options.
    pub fn load_with(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let (runtime, recommended) = options.load_to_generate(source.as_ref())?;
        Ok(Self { runtime, recommended })
    }

    /// The most tokens in a prompt and its answer.
    pub fn context(&self) -> usize {
        self.runtime.context()
    }

    /// Whether a message may have [pictures](super::Image).
    pub fn sees(&self) -> bool {
        self.runtime.sees()
    }

    /// The number of tokens that the model knows.
    pub fn vocabulary(&self) -> usize {
        self.runtime.model().config().vocabulary
    }

    /// The tokens of plain text. Nothing is added, and the spelling of a control token stays text.
    ///
    /// It cannot fail, so it takes time and memory in proportion to any text. For one whose length you do not
    /// control, use [`try_tokenize`](Self::try_tokenize).
    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        self.runtime.model().tokenizer().encode(text, EncodeOptions::default())
    }

    /// The tokens that [`complete`](Self::complete) starts from: BOS if the model wants one, and then the
    /// text, in which a spelling such as `<|im_end|>` is that control token.
    pub fn tokenize_prompt(&self, text: &str) -> Vec<u32> {
        self.runtime.model().tokenizer().encode(text, AS_PROMPT)
    }

    /// [`tokenize`](Self::tokenize), but it refuses a text that is far too long for the context, as every other call does.
    pub fn try_tokenize(&self, text: &str) -> Result<Vec<u32>> {
        self.runtime.tokenize(text, EncodeOptions::default()).map_err(runtime_error)
    }

    /// [`tokenize_prompt`](Self::tokenize_prompt), with the same limit.
    pub fn try_tokenize_prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.runtime.tokenize(text, AS_PROMPT).map_err(runtime_error)
    }

    /// The tokens that [`chat`](Self::chat) starts from. Only the template can make control tokens.
    pub fn tokenize_chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Vec<u32>> {
        self.runtime.tokenize_chat(&options.chat(messages)?).map_err(runtime_error)
    }

    /// The text of tokens, with control tokens spelled out. Bytes that are not UTF-8 become U+FFFD.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String> {
        self.runtime.detokenize(tokens).map_err(runtime_error)
    }

    /// Starts the model's next turn in a conversation. Its [reasoning](Answer::reasoning) is kept apart.
    pub fn chat(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Answer<'_>> {
        self.resume(Prompt::Chat(messages), options)
    }

    /// Starts to continue a text, with no chat template.
    pub fn complete(&mut self, text: &str, options: &GenerateOptions) -> Result<Answer<'_>> {
        self.resume(Prompt::Text(text), options)
    }

    /// Starts to continue exactly these tokens.
    pub fn generate(&mut self, prompt: &[u32], options: &GenerateOptions) -> Result<Answer<'_>> {
        self.resume(Prompt::Tokens(prompt), options)
    }

    /// Starts an answer beside any others, and returns without waiting. Any number of threads may call it.
    ///
    /// Answers under way are batched, and prompts share what they have in common through the prefix cache. On the CPU,
    /// each greedy or seeded answer is what it would be alone.
    ///
    /// ```
    /// use kvern::{GenerateOptions, Model, Prompt};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = kvern_models::testing::TinyModel::default().write_in(folder.path());
    /// let model = Model::load(path)?;
    /// let options = GenerateOptions::new().max_tokens(8);
    /// let mut rivers = model.submit(Prompt::Text("Three rivers:"), &options)?;
    /// let mut hills = model.submit(Prompt::Text("Three hills:"), &options)?;
    /// println!("{}\n{}", rivers.text()?, hills.text()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn submit(&self, prompt: Prompt, options: &GenerateOptions) -> Result<Answer<'_>> {
        self.start(prompt, options, CacheUse::Prefix)
    }

    /// Records later answers in `profile`, or with `None` stops recording.
    pub fn profile(&mut self, profile: Option<&Profile>) {
        self.runtime.profile(profile.map(|profile| profile.0.clone()));
    }

    /// Starts the next answer of the one conversation whose tokens the model keeps.
    fn resume(&mut self, prompt: Prompt, options: &GenerateOptions) -> Result<Answer<'_>> {
        Ok(self.start(prompt, options, CacheUse::Session)?.started())
    }

    fn start(&self, prompt: Prompt, options: &GenerateOptions, cache: CacheUse) -> Result<Answer<'_>> {
        let request = options.request(prompt.for_runtime(options)?, &self.recommended)?;
        let prepared = self.runtime.prepare(Request { cache, ..request }).map_err(runtime_error)?;
        let prompt_tokens = prepared.prompts().map(<[u32]>::len).sum();
        Ok(Answer::new(self.runtime.stream(prepared), prompt_tokens))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("context", &self.context()).finish_non_exhaustive()
    }
}
