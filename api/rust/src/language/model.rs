//! A loaded language model.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use kvern_base::log;
use kvern_models::Runnable;
use kvern_runtime::{Builder, Chat, EncodeOptions, Input, Runtime, Sampling};
use kvern_store::{Hub, Progress, Source};

use super::{Answer, GenerateOptions, Message, runtime_error};
use crate::{DType, Device, Error, Profile, Result};

const AS_PROMPT: EncodeOptions = EncodeOptions { add_bos: true, parse_special: true };

/// How to load a [`Model`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ModelOptions {
    device: Option<Device>,
    context: Option<usize>,
    cache_types: Option<(DType, DType)>,
    offline: bool,
    chat_template: Option<String>,
}

impl ModelOptions {
    /// The fastest device, and the model's own context and chat template.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs on this device.
    pub fn device(self, device: &Device) -> Self {
        Self { device: Some(device.clone()), ..self }
    }

    /// Sets the most tokens in a prompt and its answer. Memory follows the tokens held, not this limit.
    pub fn context(self, tokens: usize) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Caches keys and values as these types: `F16`, which is the default, `F32`, `Q8_0` or `Q4_0`.
    /// The last two save memory, and change the logits a little.
    pub fn cache_types(self, keys: DType, values: DType) -> Self {
        Self { cache_types: Some((keys, values)), ..self }
    }

    /// Looks a hub name up only among earlier downloads, as `HF_HUB_OFFLINE=1` does.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Uses this Jinja text in place of the model's chat template.
    pub fn chat_template(self, source: impl Into<String>) -> Self {
        Self { chat_template: Some(source.into()), ..self }
    }
}

/// A language model on a device, which writes one answer at a time.
///
/// It keeps the tokens of its latest answer and prompt, and computes only what a new prompt adds to them.
/// With sliding or recurrent layers, a prompt that departs from them resumes near the end of an earlier prompt.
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
    /// Loads a GGUF file, a safetensors folder or, if nothing is at that path, the hub name `owner/name[:TAG]`.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &ModelOptions::new())
    }

    /// [`load`](Self::load), with options.
    pub fn load_with(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let device = options.device.clone().map_or_else(Device::new, Ok)?;
        let mut builder = Builder::new(open(source.as_ref(), options.offline)?.into());
        if let Some(source) = &options.chat_template {
            builder.set_chat_template(source).map_err(runtime_error)?;
        }
        let recommended = builder.sampling().map_err(runtime_error)?;
        builder.options.context = options.context;
        if let Some(types) = options.cache_types {
            (builder.options.key_type, builder.options.value_type) = types;
        }
        Ok(Self { runtime: builder.load(&*device.0).map_err(runtime_error)?, recommended })
    }

    /// The most tokens in a prompt and its answer.
    pub fn context(&self) -> usize {
        self.runtime.context()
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
        self.runtime.tokenize_chat(&chat(messages, options)).map_err(runtime_error)
    }

    /// The text of tokens, with control tokens spelled out. Bytes that are not UTF-8 become U+FFFD.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String> {
        self.runtime.detokenize(tokens).map_err(runtime_error)
    }

    /// Starts the model's next turn in a conversation. Its [reasoning](Answer::reasoning) is kept apart.
    pub fn chat(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Answer<'_>> {
        self.start(chat(messages, options).into(), options)
    }

    /// Starts to continue a text, with no chat template.
    pub fn complete(&mut self, text: &str, options: &GenerateOptions) -> Result<Answer<'_>> {
        self.start(Input::prompt(text), options)
    }

    /// Starts to continue exactly these tokens.
    pub fn generate(&mut self, prompt: &[u32], options: &GenerateOptions) -> Result<Answer<'_>> {
        self.start(Input::prompt(prompt.to_vec()), options)
    }

    /// Records later answers in `profile`, or with `None` stops recording.
    pub fn profile(&mut self, profile: Option<&Profile>) {
        self.runtime.profile(profile.map(|profile| profile.0.clone()));
    }

    fn start(&mut self, input: Input, options: &GenerateOptions) -> Result<Answer<'_>> {
        let prepared =
            self.runtime.prepare(options.request(input, &self.recommended)).map_err(runtime_error)?;
        let prompt_tokens = prepared.prompts().map(<[u32]>::len).sum();
        Ok(Answer::new(self.runtime.stream(prepared), prompt_tokens))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("context", &self.context()).finish_non_exhaustive()
    }
}

fn open(source: &Path, offline: bool) -> Result<kvern_models::Model> {
    let mut hub = Hub::from_env();
    hub.offline |= offline;
    let mut announced = String::new();
    let path = hub.locate(
        &Source::PathOrName(source.into()),
        Some(&Runnable),
        &mut |Progress { file, total, .. }| {
            if announced != file {
                log::info!("downloading {file} ({total} bytes)");
                announced = file.into();
            }
        },
    );
    kvern_models::Model::open(path.map_err(Error::file)?).map_err(Error::file)
}

fn chat(messages: &[Message], options: &GenerateOptions) -> Chat {
    Chat { messages: messages.iter().map(Message::for_template).collect(), options: options.for_template() }
}
