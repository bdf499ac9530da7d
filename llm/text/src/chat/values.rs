//! The `messages` and `tools` that a template reads, in the shape that OpenAI's protocol gives them.
//!
//! Some templates lose the text that comes with a call. There the call's name carries a bookmark through
//! the template, and the text is put back ahead of the call, where the model wrote it.

use minijinja::Value;
use serde_json::{Value as Json, json};

use super::habits::Habits;
use super::{Message, Role, Tool, ToolCall, shield};
use crate::Tokenizer;

pub struct Values<'a> {
    tokenizer: &'a Tokenizer,
    habits: &'a Habits,
    /// The shielded text for each bookmark, until it is put back.
    remarks: Vec<Option<String>>,
}

impl<'a> Values<'a> {
    pub fn new(tokenizer: &'a Tokenizer, habits: &'a Habits) -> Self {
        Self { tokenizer, habits, remarks: Vec::new() }
    }

    pub fn tools(&self, tools: &[Tool]) -> Value {
        let tool =
            |tool: &Tool| self.schema(&json!({ "type": "function", "function": tool.definition() }), false);
        if tools.is_empty() { ().into() } else { tools.iter().map(tool).collect() }
    }

    /// Where a template would take a parameter's name for a keyword, a bookmark for no text disguises it.
    fn schema(&self, value: &Json, is_properties: bool) -> Value {
        let Some(fields) = value.as_object().filter(|_| self.habits.loses_keyword_names) else {
            return shield::hide(self.tokenizer, value);
        };
        let disguise = if is_properties { shield::bookmark(usize::MAX) } else { String::new() };
        Value::from_pairs(fields.iter().map(|(key, item)| {
            let item = self.schema(item, !is_properties && key == "properties");
            (shield::hide_text(self.tokenizer, key) + &disguise, item)
        }))
    }

    /// Results must follow their calls, in the same order.
    pub fn messages(&mut self, messages: &[Message]) -> Value {
        let mut calls = messages.iter().flat_map(|message| &message.calls);
        let value = |message: &Message| {
            let answered = if message.role == Role::Tool { calls.next() } else { None };
            self.message(message, answered)
        };
        messages.iter().map(value).collect()
    }

    fn message(&mut self, message: &Message, answered: Option<&ToolCall>) -> Value {
        let Message { role, content, reasoning, calls, call_id } = message;
        let mut content = content.as_str();
        let mut bookmark = None;
        if self.habits.loses_remarks && !calls.is_empty() && !content.is_empty() {
            bookmark = Some(shield::bookmark(self.remarks.len()));
            self.remarks.push(Some(shield::hide_text(self.tokenizer, std::mem::take(&mut content))));
        }
        let mut fields = vec![("role", json!(role))];
        if reasoning.is_empty() {
            fields.push(("content", json!(content)));
        } else if self.habits.takes_reasoning_block {
            let thinking = json!({ "type": "thinking", "thinking": reasoning });
            fields.push(("content", json!([thinking, { "type": "text", "text": content }])));
        } else {
            fields.push(("content", json!(content)));
            fields.extend(["reasoning_content", "reasoning", "thinking"].map(|key| (key, json!(reasoning))));
        }
        if let Some(call) = answered {
            fields.extend([("tool_call_id", json!(call_id)), ("name", json!(call.name))]);
        }
        let fields = fields.into_iter().map(|(key, value)| (key, shield::hide(self.tokenizer, &value)));
        let call = |call| self.call(call, bookmark.take().unwrap_or_default());
        let calls = (!calls.is_empty()).then(|| ("tool_calls", calls.iter().map(call).collect()));
        Value::from_pairs(fields.chain(calls))
    }

    fn call(&self, call: &ToolCall, bookmark: String) -> Value {
        let name = bookmark + &shield::hide_text(self.tokenizer, &call.name);
        let function = [("name", name.into()), ("arguments", shield::hide(self.tokenizer, &call.object()))];
        Value::from_pairs([
            ("id", Value::from(call.id.as_str())),
            ("type", "function".into()),
            ("function", Value::from_pairs(function)),
        ])
    }

    /// Swaps the bookmarks in a rendered prompt for their text.
    pub fn resolve_bookmarks(mut self, prompt: &str) -> String {
        let mut whole = String::with_capacity(prompt.len());
        for (text, bookmark) in shield::split_at_bookmarks(prompt) {
            whole += text;
            // A template may write the name again with the result.
            let remark = bookmark.and_then(|index| self.remarks.get_mut(index)?.take());
            if let Some((remark, format)) = remark.zip(self.habits.calls)
                && let Some(opening) = format.first.iter().find(|&opening| text.ends_with(opening))
            {
                whole.insert_str(whole.len() - opening.len(), &format.remark.join(&remark));
            }
        }
        whole
    }
}
