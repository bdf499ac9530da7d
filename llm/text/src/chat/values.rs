//! The `messages` and `tools` that a template reads, in the shape that OpenAI's protocol gives them.
//!
//! Some templates lose the text that comes with a call. There the call's name carries a bookmark through
//! the template, and the text is put back ahead of the call, where the model wrote it.

use minijinja::Value;
use minijinja::value::Serde;
use serde_json::Value as Json;

use super::capabilities::Capabilities;
use super::escaping::Escaper;
use super::options::EFFORTS;
use super::{Message, Role, Tool, ToolCall, marks};
use crate::{ArgumentStyle, CallFormat, Spellings};

/// How a template is given pictures.
#[derive(Clone, Copy, Default)]
pub struct ImageStyle<'a> {
    /// Whether a user's are parts of the content. Few templates look for those in other turns.
    pub as_parts: bool,
    /// What stands in the text for the others.
    pub inline: &'a str,
}

pub struct Values<'a> {
    escaper: Escaper<'a>,
    capabilities: &'a Capabilities,
    images: ImageStyle<'a>,
    /// The escaped text for each bookmark, until it is put back.
    remarks: Vec<Option<String>>,
}

impl<'a> Values<'a> {
    pub fn new(escaper: Escaper<'a>, capabilities: &'a Capabilities, images: ImageStyle<'a>) -> Self {
        Self { escaper, capabilities, images, remarks: Vec::new() }
    }

    pub fn tools(&self, tools: &[Tool]) -> Value {
        let tool = |tool: &Tool| {
            Value::from_pairs([
                ("type", "function".into()),
                ("function", self.schema(&tool.definition(), false)),
            ])
        };
        if tools.is_empty() { ().into() } else { tools.iter().map(tool).collect() }
    }

    /// Where a template would take a parameter's name for a keyword, a bookmark for no text disguises it.
    fn schema(&self, value: &Json, is_properties: bool) -> Value {
        let Some(fields) = value.as_object().filter(|_| self.capabilities.loses_keyword_names) else {
            return self.escaper.value(value);
        };
        let disguise = if is_properties { marks::bookmark(usize::MAX) } else { String::new() };
        self.escaper.map(fields.iter().map(|(key, item)| {
            (self.escaper.text(key) + &disguise, self.schema(item, !is_properties && key == "properties"))
        }))
    }

    /// A level of effort is a choice among fixed words, as a role is. Any other string is the request's text.
    pub fn variable(&self, name: &str, value: &Json) -> Value {
        match value.as_str() {
            Some(level @ ("low" | "medium" | "high")) if EFFORTS.contains(&name) => level.into(),
            _ => self.escaper.value(value),
        }
    }

    /// Results must follow their calls, in the same order.
    pub fn messages(&mut self, messages: &[Message]) -> Value {
        let messages = if self.capabilities.numbers_calls { &numbered(messages) } else { messages };
        let mut calls = messages.iter().flat_map(|message| &message.calls);
        let value = |message: &Message| {
            let answered = if message.role == Role::Tool { calls.next() } else { None };
            self.message(message, answered)
        };
        messages.iter().map(value).collect()
    }

    fn message(&mut self, message: &Message, answered: Option<&ToolCall>) -> Value {
        let Message { role, reasoning, calls, call_id, .. } = message;
        let mut content = self.inline_content(message);
        let mut bookmark = None;
        if self.capabilities.loses_remarks && !calls.is_empty() && !content.is_empty() {
            bookmark = Some(marks::bookmark(self.remarks.len()));
            self.remarks.push(Some(std::mem::take(&mut content)));
        }
        let text = |text: &str| Value::from(self.escaper.text(text));
        let mut fields = vec![("role", Serde(role).into())];
        if self.images.as_parts && *role == Role::User && !message.images.is_empty() {
            fields.push(("content", self.parts(message)));
        } else if !reasoning.is_empty() && self.capabilities.takes_reasoning_block {
            fields.push(("content", vec![part("thinking", text(reasoning)), part("text", content)].into()));
        } else {
            let content = content + &self.implied(calls);
            let as_part = self.capabilities.needs_parts;
            fields
                .push(("content", if as_part { vec![part("text", content)].into() } else { content.into() }));
            if !reasoning.is_empty() {
                fields
                    .extend(["reasoning_content", "reasoning", "thinking"].map(|key| (key, text(reasoning))));
            }
        }
        if let Some(call) = answered {
            let id = call_id.as_deref().map_or(().into(), text);
            fields.extend([("tool_call_id", id), ("name", text(&call.name))]);
        }
        let call = |call| self.call(call, bookmark.take().unwrap_or_default());
        fields.extend((!calls.is_empty()).then(|| ("tool_calls", calls.iter().map(call).collect())));
        Value::from_pairs(fields)
    }

    /// The content as one escaped text.
    fn inline_content(&self, message: &Message) -> String {
        let mut content = String::new();
        for (text, image) in message.parts() {
            content += &self.escaper.text(text);
            content.extend(image.map(|_| marks::own(self.escaper.tokenizer, self.images.inline)));
        }
        content
    }

    fn parts(&self, message: &Message) -> Value {
        let mut parts = Vec::new();
        for (text, image) in message.parts() {
            parts.extend((!text.is_empty()).then(|| part("text", self.escaper.text(text))));
            parts.extend(image.map(|_| Value::from_pairs([("type", "image")])));
        }
        parts.into()
    }

    fn call(&self, call: &ToolCall, bookmark: String) -> Value {
        let name = bookmark + &self.escaper.text(&call.name);
        let function = [("name", name.into()), ("arguments", self.escaper.value(&call.object()))];
        Value::from_pairs([
            ("id", Value::from(self.escaper.text(&call.id))),
            ("type", "function".into()),
            ("function", Value::from_pairs(function)),
        ])
    }

    /// The calls as the model wrote them, if the template would leave them out.
    fn implied(&self, calls: &[ToolCall]) -> String {
        let Some(format) = self.capabilities.implied_calls.filter(|_| !calls.is_empty()) else {
            return String::new();
        };
        let own = |spellings: Spellings| marks::own(self.escaper.tokenizer, spellings.first().unwrap_or(&""));
        let write = |call: &ToolCall| {
            let [name, arguments] =
                [&call.name, &arguments(format, call)].map(|text| self.escaper.text(text));
            [name, own(format.after_name), arguments, own(format.after_arguments)].concat()
        };
        let written = Vec::from_iter(calls.iter().map(write)).join(&own(format.next));
        [own(format.first), written, own(format.close)].concat()
    }

    /// Swaps the bookmarks in a rendered prompt for their text.
    pub fn resolve_bookmarks(mut self, prompt: &str) -> String {
        let own = |text: &str| marks::own(self.escaper.tokenizer, text);
        let mut whole = String::with_capacity(prompt.len());
        for (text, bookmark) in marks::split_at_bookmarks(prompt) {
            whole += text;
            // A template may write the name again with the result.
            let remark = bookmark.and_then(|index| self.remarks.get_mut(index)?.take());
            if let Some((remark, format)) = remark.zip(self.capabilities.calls)
                && let Some(opening) =
                    format.first.iter().map(|first| own(first)).find(|first| text.ends_with(first))
            {
                whole.insert_str(whole.len() - opening.len(), &format.remark.map(own).join(&remark));
            }
        }
        whole
    }
}

/// One of a list that makes up a message's content.
fn part(kind: &str, said: impl Into<Value>) -> Value {
    Value::from_pairs([("type", kind.into()), (kind, said.into())])
}

/// The messages with ids of the form `functions.NAME:NUMBER`.
fn numbered(messages: &[Message]) -> Vec<Message> {
    let mut messages = messages.to_vec();
    let mut ids = Vec::new();
    for call in messages.iter_mut().flat_map(|message| &mut message.calls) {
        call.id = format!("functions.{}:{}", call.name, ids.len());
        ids.push(call.id.clone());
    }
    for (result, id) in messages.iter_mut().filter(|message| message.role == Role::Tool).zip(ids) {
        result.call_id = Some(id);
    }
    messages
}

/// A call's arguments in the style of an implied format, which is keywords or JSON.
fn arguments(format: CallFormat, call: &ToolCall) -> String {
    match call.object() {
        Json::Object(fields) if format.arguments == ArgumentStyle::Keywords => {
            let keywords = fields.iter().map(|(key, value)| format!("{key}={value}"));
            format!("({})", Vec::from_iter(keywords).join(", "))
        }
        object => object.to_string(),
    }
}
