//! A loaded language model.

use std::fmt;
use std::path::Path;

use kvern_base::log;
use kvern_engine::{
    Engine, Generation, Options, Parsing, Request, Sampler, Sampling, SequenceId, check_length,
};
use kvern_models::Runnable;
use kvern_store::{Hub, Progress, Source};
use kvern_text::{ChatPrompt, ChatTemplate, DecodeOptions, EncodeOptions};

use super::{Answer, GenerateOptions, Message, engine_error};
use crate::{DType, Device, Error, Profile, Result};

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
    files: kvern_models::Model,
    /// A model whose template is missing or broken can still complete text.
    template: Result<ChatTemplate>,
    recommended: Sampling,
    engine: Engine,
    sequence: SequenceId,
}

impl Model {
    /// Loads a GGUF file, a safetensors folder or, if nothing is at that path, the hub name `owner/name[:TAG]`.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &ModelOptions::new())
    }

    /// [`load`](Self::load), with options.
    pub fn load_with(source: impl AsRef<Path>, options: &ModelOptions) -> Result<Self> {
        let device = options.device.clone().map_or_else(Device::new, Ok)?;
        let given =
            options.chat_template.as_deref().map(ChatTemplate::new).transpose().map_err(Error::argument)?;
        let files = open(source.as_ref(), options.offline)?;
        let template = given.map_or_else(|| own_template(&files), Ok);
        let recommended = Sampling::from_metadata(files.metadata()).map_err(Error::file)?;
        let mut sizes = Options { context: options.context, ..Options::default() };
        if let Some(types) = options.cache_types {
            (sizes.key_type, sizes.value_type) = types;
        }
        let mut engine = Engine::new(&files, &*device.0, &sizes).map_err(engine_error)?;
        Ok(Self { sequence: engine.open().map_err(engine_error)?, files, template, recommended, engine })
    }

    /// The most tokens in a prompt and its answer.
    pub fn context(&self) -> usize {
        self.engine.context()
    }

    /// The number of tokens that the model knows.
    pub fn vocabulary(&self) -> usize {
        self.engine.vocabulary()
    }

    /// The tokens of plain text. Nothing is added, and the spelling of a control token stays text.
    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        self.files.tokenizer().encode(text, EncodeOptions::default())
    }

    /// The tokens that [`complete`](Self::complete) starts from: BOS if the model wants one, and then the
    /// text, in which a spelling such as `<|im_end|>` is that control token.
    pub fn tokenize_prompt(&self, text: &str) -> Vec<u32> {
        self.files.tokenizer().encode(text, EncodeOptions { add_bos: true, parse_special: true })
    }

    /// The tokens that [`chat`](Self::chat) starts from. Only the template can make control tokens.
    pub fn tokenize_chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Vec<u32>> {
        Ok(self.chat_prompt(messages, options)?.tokens)
    }

    /// The text of tokens, with control tokens spelled out. Bytes that are not UTF-8 become U+FFFD.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String> {
        let tokenizer = self.files.tokenizer();
        let vocabulary = tokenizer.len().max(self.vocabulary());
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(&token) => Err(engine_error(kvern_engine::Error::UnknownToken { token, vocabulary })),
            None => Ok(tokenizer.decode(tokens, DecodeOptions::WHOLE)),
        }
    }

    /// Starts the model's next turn in a conversation. Its [reasoning](Answer::reasoning) is kept apart.
    pub fn chat(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Answer<'_>> {
        let ChatPrompt { tokens, settled, format } = self.chat_prompt(messages, options)?;
        let parsing = Parsing::new(&format, &options.for_template(), self.files.tokenizer());
        let request = Request {
            prompt: &tokens,
            settled: Some(settled),
            decode: DecodeOptions { show_control: false, starts_text: true },
            parsing: Some(&parsing),
            ..Request::default()
        };
        self.start(request, options)
    }

    /// Starts to continue a text, with no chat template.
    pub fn complete(&mut self, text: &str, options: &GenerateOptions) -> Result<Answer<'_>> {
        check_length(text.len(), self.context()).map_err(engine_error)?;
        self.generate(&self.tokenize_prompt(text), options)
    }

    /// Starts to continue exactly these tokens.
    pub fn generate(&mut self, prompt: &[u32], options: &GenerateOptions) -> Result<Answer<'_>> {
        self.start(Request { prompt, ..Request::default() }, options)
    }

    /// Records later answers in `profile`, or with `None` stops recording.
    pub fn profile(&mut self, profile: Option<&Profile>) {
        self.engine.diagnostics().profile = profile.map(|profile| profile.0.clone());
    }

    fn chat_prompt(&self, messages: &[Message], options: &GenerateOptions) -> Result<ChatPrompt> {
        let template = self.template.as_ref().map_err(Error::clone)?;
        if messages.is_empty() {
            return Err(Error::argument("the conversation has no messages"));
        }
        let messages: Vec<_> = messages.iter().map(Message::for_template).collect();
        let options = options.for_template();
        check_length(options.prompt_bytes(&messages), self.context()).map_err(engine_error)?;
        template.prompt(self.files.tokenizer(), &messages, &options).map_err(Error::argument)
    }

    fn start(&mut self, request: Request, options: &GenerateOptions) -> Result<Answer<'_>> {
        let sampler = Sampler::new(options.over(&self.recommended)?, &self.files).map_err(engine_error)?;
        let request = Request { max_tokens: options.max_tokens, stop: &options.stop, ..request };
        let generation = Generation::start(&mut self.engine, self.sequence, request).map_err(engine_error)?;
        Ok(Answer {
            engine: &mut self.engine,
            sampler,
            generation,
            prompt_tokens: request.prompt.len(),
            reasoning: String::new(),
            failure: None,
        })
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

fn own_template(files: &kvern_models::Model) -> Result<ChatTemplate> {
    let none = || Error::file("the model has no chat template: load it with one, or have it complete text");
    files.chat_template().map_err(Error::file)?.ok_or_else(none)
}
