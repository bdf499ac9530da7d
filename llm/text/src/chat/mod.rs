//! Chat templates: from the turns of a conversation to the tokens of a prompt.

mod jinja;
mod json;
mod message;
mod normalize;
mod options;
mod shield;
mod tool;

use std::error::Error as _;

use kvern_files::Metadata;
use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::{Map, Value as Json, json};

pub use message::{Message, Role};
pub use options::ChatOptions;
pub use tool::{Tool, ToolCall, ToolChoice};

use crate::{AnswerFormat, Error, Result, Tokenizer, keys};

/// The longest prompt that a template may write.
const MAX_PROMPT_BYTES: usize = 64 << 20;

/// A conversation, ready for the model.
#[derive(Clone, Debug)]
pub struct ChatPrompt {
    /// The prompt.
    pub tokens: Vec<u32>,
    /// How the answer to it will be written.
    pub format: AnswerFormat,
}

/// A model's Jinja chat template, which renders as it does in transformers.
///
/// A render may take about 16 million steps and write 64 MiB.
pub struct ChatTemplate {
    source: String,
    environment: Environment<'static>,
    now: Option<jiff::civil::DateTime>,
}

impl ChatTemplate {
    /// Compiles a template.
    pub fn new(source: &str) -> Result<Self> {
        Ok(Self {
            source: source.into(),
            environment: jinja::environment(source).map_err(template_error)?,
            now: None,
        })
    }

    /// The template in `tokenizer.chat_template`, if there is one.
    pub fn from_metadata(metadata: &Metadata) -> Result<Option<Self>> {
        let source: Option<&str> = metadata.get(keys::CHAT_TEMPLATE)?;
        source.filter(|source| !source.trim().is_empty()).map(Self::new).transpose()
    }

    /// The template as it was written.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt for a conversation, and the format of its answer.
    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<ChatPrompt> {
        Ok(ChatPrompt { tokens: self.encode(tokenizer, messages, options)?, format: AnswerFormat::default() })
    }

    /// Stops the template's clock, which otherwise shows the local time.
    pub fn at_time(self, now: jiff::civil::DateTime) -> Self {
        Self { now: Some(now), ..self }
    }

    /// Renders with exactly these variables, and no normalisation.
    ///
    /// ```
    /// let template = kvern_text::ChatTemplate::new("{{ city.upper() }}: {{ days | tojson }}")?;
    /// let variables = serde_json::json!({ "city": "Oslo", "days": [1, 2] });
    /// assert_eq!(template.render(variables.as_object().unwrap())?, "OSLO: [1, 2]");
    /// # Ok::<(), kvern_text::Error>(())
    /// ```
    pub fn render(&self, variables: &Map<String, Json>) -> Result<String> {
        self.run(variables.iter().map(|(name, value)| (name.as_str(), Serde(value).into())))
    }

    /// The prompt for a conversation, as token ids.
    ///
    /// - Only the template makes control tokens: one spelled out in a message or a variable stays text.
    /// - Instructions that the template would refuse, drop or move join a neighbouring user turn, and
    ///   turns in a row from one side join each other where the template wants them to alternate.
    /// - The prompt has one opening BOS if the template writes it, the tokenizer adds it, or both.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>> {
        let render = |messages: &[Message]| self.render_shielded(tokenizer, messages, options);
        let prompt = render(&normalize::normalize(messages, |sample| render(sample).ok()))?;
        let mut parts = tokenizer.split_at_controls(&prompt).peekable();
        // A stray line end in the template does not make its BOS a second one.
        let writes_bos =
            parts.peek().is_some_and(|&(text, token)| token == tokenizer.bos() && text.trim().is_empty());
        let ids =
            tokenizer.encode_parts(parts.map(|(text, token)| (shield::restore(tokenizer, text), token)));
        Ok(if writes_bos { ids } else { tokenizer.with_bos(ids) })
    }

    fn render_shielded(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<String> {
        let spell =
            |id: Option<u32>| Value::from(id.and_then(|id| tokenizer.spelling(id)).unwrap_or_default());
        let defaults = [
            ("bos_token", spell(tokenizer.bos())),
            ("eos_token", spell(tokenizer.eos())),
            ("tools", Value::from(())),
            ("documents", Value::from(())),
            ("add_generation_prompt", options.add_generation_prompt.into()),
        ];
        let messages = json!(messages);
        let given = options.variables.iter().map(|(name, value)| (name.as_str(), value));
        let given = given
            .chain([("messages", &messages)])
            .map(|(name, value)| (name, shield::hide(tokenizer, value)));
        self.run(defaults.into_iter().chain(given))
    }

    fn run<'a>(&self, variables: impl Iterator<Item = (&'a str, Value)>) -> Result<String> {
        let context = Value::from_pairs(variables.chain([("strftime_now", jinja::strftime_now(self.now))]));
        let template = self.environment.get_template(jinja::NAME).map_err(template_error)?;
        let prompt = template.render(context).map_err(template_error)?;
        if prompt.len() > MAX_PROMPT_BYTES {
            return Err(Error::Template(format!("it wrote more than {} MiB", MAX_PROMPT_BYTES >> 20)));
        }
        Ok(prompt)
    }
}

fn template_error(error: minijinja::Error) -> Error {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    if let Some(jinja::Raised(message)) = causes.find_map(|cause| cause.downcast_ref()) {
        return Error::Refused(message.clone());
    }
    let cause = match (error.kind(), error.detail()) {
        (minijinja::ErrorKind::OutOfFuel, _) => "it takes too much time or memory".to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    Error::Template(error.line().map_or_else(|| cause.clone(), |line| format!("line {line}: {cause}")))
}
