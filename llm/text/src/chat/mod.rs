//! Chat templates: from the turns of a conversation to the tokens of a prompt.

mod capabilities;
mod ending;
mod escaping;
mod exchange;
mod generic;
mod images;
mod jinja;
mod marks;
mod message;
mod named;
mod normalize;
mod options;
mod renderer;
mod tool;
mod values;

use std::borrow::Cow;
use std::sync::OnceLock;

use kvern_files::Metadata;
use kvern_media::Image;
use minijinja::Value;
use minijinja::value::Serde;
use serde_json::{Map, Value as Json};

pub use images::ImageMarkup;
pub use message::{Message, Role};
pub use options::ChatOptions;
pub use tool::{Tool, ToolCall, ToolChoice};

use crate::{AnswerFormat, Error, Result, Tokenizer, keys};
use capabilities::Capabilities;
use ending::Ending;
use jinja::Fuel;
use renderer::Renderer;

/// A conversation, ready for the model.
#[derive(Clone, Debug)]
pub struct ChatPrompt {
    /// The prompt.
    pub tokens: Vec<u32>,
    /// How many of them come before the opening of the answer, which a template may rewrite on the next turn.
    pub settled: usize,
    /// How the answer to it will be written.
    pub format: AnswerFormat,
    /// The pictures whose markup it holds, in its order.
    pub images: Vec<Image>,
}

/// A model's Jinja chat template, which renders as it does in transformers.
///
/// The steps that a render may take, and the bytes that it may write, are bounded by the size of its input.
pub struct ChatTemplate {
    source: String,
    program: jinja::Program,
    now: Option<jiff::civil::DateTime>,
    /// Learnt for the first prompt.
    capabilities: OnceLock<Capabilities>,
}

impl ChatTemplate {
    /// The source of a plain ChatML template.
    pub const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}\
    <|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

    /// Compiles a template.
    pub fn new(source: &str) -> Result<Self> {
        let program = jinja::Program::new(source)?;
        Ok(Self { source: source.into(), program, now: None, capabilities: OnceLock::new() })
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
        let variables = variables.iter().map(|(name, value)| (name.as_str(), Serde(value).into()));
        self.run(variables, &|text| text.into(), &Fuel::default())
    }

    /// The tokens of [`Self::prompt`].
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<Vec<u32>> {
        Ok(self.prompt(tokenizer, messages, options)?.tokens)
    }

    /// The prompt for a conversation, and the format of its answer.
    ///
    /// - Only the template makes control tokens. No text of a message, a tool or a variable takes part in one.
    /// - The conversation is reshaped where the template would refuse it or lose some of it. Instructions
    ///   may join a user's turn, turns in a row each other, and calls get a turn each.
    /// - A template that knows no tools is told of them in its instructions.
    /// - The prompt has one opening BOS if the template writes it, the tokenizer adds it, or both.
    pub fn prompt(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
    ) -> Result<ChatPrompt> {
        self.prompt_with(tokenizer, messages, options, None)
    }

    /// The same for a model that may be shown pictures. Without `markup`, a conversation that has any is refused.
    pub fn prompt_with(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Message],
        options: &ChatOptions,
        markup: Option<ImageMarkup>,
    ) -> Result<ChatPrompt> {
        options.check()?;
        if markup.is_none() && messages.iter().any(|message| !message.images.is_empty()) {
            return Err(Error::Options("this model cannot be shown pictures".into()));
        }
        let options = &options.with_switches_read(&self.source)?;
        let capabilities = self.capabilities(tokenizer);
        let (continued, history) = match messages.split_last() {
            Some((last, history)) if options.continue_last && last.role == Role::Assistant => {
                (Some(last), history)
            }
            _ => (None, messages),
        };
        if continued.is_some_and(|last| !last.calls.is_empty() || !last.images.is_empty()) {
            return Err(Error::Options("a message with tool calls or pictures cannot be continued".into()));
        }
        let goes_on = options.add_generation_prompt || continued.is_some();
        let turns = normalize::normalize(history, &options.tools, capabilities, goes_on);
        let tools = if capabilities.supports_tools { &options.tools[..] } else { &[] };
        let variables = options.all_variables();
        let renderer = Renderer { template: self, tokenizer, capabilities, markup, fuel: Fuel::default() };
        let render = |tools: &[Tool], goes_on| renderer.render(&turns, tools, &variables, goes_on);
        let (prompt, tools) = match render(tools, goes_on) {
            Ok(prompt) => (prompt, Cow::Borrowed(tools)),
            Err(error) => {
                let simpler: Vec<Tool> = tools.iter().map(Tool::with_defaults_as_text).collect();
                if simpler == tools {
                    return Err(error);
                }
                (render(&simpler, goes_on)?, Cow::Owned(simpler))
            }
        };
        let unopened = goes_on.then(|| render(&tools, false).ok()).flatten();
        let shared = unopened.map_or(prompt.len(), |unopened| {
            prompt.bytes().zip(unopened.bytes()).take_while(|(opened, unopened)| opened == unopened).count()
        });

        let mut ending = Ending::new(prompt, capabilities.reasoning, &self.source, tokenizer);
        // Some templates open reasoning whatever they are told.
        if goes_on && options.thinks() == Some(false) {
            ending.close_reasoning();
        }
        if let Some(last) = continued {
            ending.continue_from(last);
        }
        let may_call = !options.tools.is_empty() && options.tool_choice != ToolChoice::None;
        let format = AnswerFormat {
            reasoning: capabilities.reasoning,
            calls: if may_call { capabilities.call_formats() } else { Vec::new() },
            tools: if may_call { options.tools.clone() } else { Vec::new() },
            start: ending.start,
        };
        let tokens = tokenize(tokenizer, &ending.prompt);
        let opening = &ending.prompt[marks::floor_boundary(&ending.prompt, shared)..];
        let settled = tokens.len().saturating_sub(tokenize_part(tokenizer, opening).len());
        Ok(ChatPrompt { tokens, settled, format, images: renderer::images_of(&turns) })
    }

    /// Says in a line how calls and reasoning are read, and whether the template has a format of calls that is unknown.
    pub fn describe_formats(&self, tokenizer: &Tokenizer) -> String {
        self.capabilities(tokenizer).describe()
    }

    /// Whether its model may reason before it answers.
    pub fn reasons(&self, tokenizer: &Tokenizer) -> bool {
        self.capabilities(tokenizer).reasoning.is_some()
    }

    fn capabilities(&self, tokenizer: &Tokenizer) -> &Capabilities {
        self.capabilities.get_or_init(|| {
            Capabilities::learn(&self.source, &|capabilities, sample, tools| {
                let fuel = Fuel::default();
                let renderer = Renderer { template: self, tokenizer, capabilities, markup: None, fuel };
                let prompt = renderer.render(sample, tools, &Map::new(), true);
                Some(marks::spelled_out(tokenizer, &prompt.ok()?))
            })
        })
    }

    fn run<'a>(
        &self,
        variables: impl Iterator<Item = (&'a str, Value)>,
        literal: jinja::Rewrite,
        fuel: &Fuel,
    ) -> Result<String> {
        let clock = ("strftime_now", jinja::strftime_now(self.now));
        self.program.run(Value::from_pairs(variables.chain([clock])), literal, fuel)
    }
}

/// The tokens of an escaped prompt.
fn tokenize(tokenizer: &Tokenizer, prompt: &str) -> Vec<u32> {
    // A stray line end in the template does not make its BOS a second one.
    let writes_bos = tokenizer.bos().is_some_and(|bos| prompt.trim_start().starts_with(&marks::token(bos)));
    let ids = tokenize_part(tokenizer, prompt);
    if writes_bos { ids } else { tokenizer.with_bos(ids) }
}

fn tokenize_part(tokenizer: &Tokenizer, part: &str) -> Vec<u32> {
    tokenizer.encode_parts(marks::split_at_tokens(tokenizer, part))
}
