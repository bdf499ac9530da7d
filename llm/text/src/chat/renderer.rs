//! Renders a conversation with its text escaped.

use kvern_media::Image;
use minijinja::Value;
use serde_json::{Map, Value as Json};

use super::capabilities::Capabilities;
use super::jinja::Fuel;
use super::values::{ImageStyle, Values};
use super::{ChatTemplate, ImageMarkup, Message, Tool, escaping, marks};
use crate::{Error, Result, Tokenizer};

/// What the renders for one prompt share.
pub struct Renderer<'a> {
    pub template: &'a ChatTemplate,
    pub tokenizer: &'a Tokenizer,
    pub capabilities: &'a Capabilities,
    pub markup: Option<ImageMarkup<'a>>,
    pub fuel: Fuel,
}

impl Renderer<'_> {
    /// A prompt in which control tokens are [`marks`].
    pub fn render(
        &self,
        messages: &[Message],
        tools: &[Tool],
        variables: &Map<String, Json>,
        add_generation_prompt: bool,
    ) -> Result<String> {
        let render = |style| self.render_with(messages, tools, variables, add_generation_prompt, style);
        let (images, tokenizer) = (images_of(messages), self.tokenizer);
        let Some(markup) = self.markup.filter(|_| !images.is_empty()) else {
            return render(ImageStyle::default());
        };
        let shows_all = |prompt: &String| markup.count_placeholders(tokenizer, prompt) == images.len();
        let prompt = match render(ImageStyle { inline: markup.inline, as_parts: true }).ok().filter(shows_all)
        {
            Some(prompt) => prompt,
            None => render(ImageStyle { inline: markup.inline, as_parts: false })?,
        };
        markup.expand(tokenizer, &prompt, &images)
    }

    fn render_with(
        &self,
        messages: &[Message],
        tools: &[Tool],
        variables: &Map<String, Json>,
        add_generation_prompt: bool,
        style: ImageStyle,
    ) -> Result<String> {
        let Self { template, tokenizer, capabilities, fuel, .. } = self;
        let spell = |id: Option<u32>| {
            Value::from(marks::own(tokenizer, id.and_then(|id| tokenizer.spelling(id)).unwrap_or_default()))
        };
        let (prompt, values) = escaping::render(tokenizer, |escaper| {
            let mut values = Values::new(escaper, capabilities, style);
            let turns = ("messages", values.messages(messages));
            let defaults = [
                ("bos_token", spell(tokenizer.bos())),
                ("eos_token", spell(tokenizer.eos())),
                ("tools", values.tools(tools)),
                ("documents", Value::from(())),
                ("add_generation_prompt", add_generation_prompt.into()),
            ];
            let given = variables.iter().map(|(name, value)| (name.as_str(), values.variable(name, value)));
            let all = defaults.into_iter().chain(given).chain([turns]);
            match template.run(all, &|literal| marks::own(tokenizer, literal), fuel) {
                Err(Error::Refused(reason)) => Err(Error::Refused(marks::spelled_out(tokenizer, &reason))),
                prompt => Ok((prompt?, values)),
            }
        })?;
        Ok(values.resolve_bookmarks(&prompt))
    }
}

pub fn images_of(messages: &[Message]) -> Vec<Image> {
    messages.iter().flat_map(|message| &message.images).map(|(_, image)| image.clone()).collect()
}
