//! Learns what a template takes, and how its model answers, by rendering short samples.
//!
//! None of this depends on the conversation. So turns that were rendered before stay as they were, and
//! so does their place in the KV cache.

use serde_json::json;

use super::{Message, Role, Tool, ToolCall};
use crate::{AnswerFormat, CallFormat, Part, ReasoningFormat};
use Role::{Assistant, System, User};

const CALLED: &str = "sample_call";
/// The furthest that a call's opening may start ahead of its name.
const MAX_OPENING: usize = 128;
/// The furthest that the sample call may end after its name.
const MAX_CALL: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    /// Reads content only as a list of parts, as SmolVLM's does.
    pub needs_parts: bool,
    pub opens_with_system: bool,
    /// Mistral Nemo's writes the opening instructions only if the last turn is the user's.
    pub always_keeps_system: bool,
    pub takes_later_system: bool,
    pub takes_repeats: bool,
    pub takes_empty_answer: bool,
    pub reasoning: Option<ReasoningFormat>,
    /// Wants reasoning as a block of the content.
    pub takes_reasoning_block: bool,
    /// How the template writes calls, if it does and the format is known.
    pub calls: Option<CallFormat>,
    /// The model's format, where the template leaves calls out. They are then written into the content.
    pub implied_calls: Option<CallFormat>,
    /// Wants a call's id to be its name and number, as Kimi writes it.
    pub numbers_calls: bool,
    /// Writes calls, in a format that is known or not.
    pub writes_calls: bool,
    /// Writes tools, calls and results. If not, the generic format stands in.
    pub supports_tools: bool,
    /// Drops or misplaces the text that comes with a call.
    pub loses_remarks: bool,
    /// Gemma 4's skips parameters with names such as `description` and `type`.
    pub loses_keyword_names: bool,
    pub takes_several_calls: bool,
    pub takes_user_after_result: bool,
}

/// Gives the prompt for a sample under these capabilities, or `None` where the template refuses it.
pub type Render<'a> = &'a dyn Fn(&Capabilities, &[Message], &[Tool]) -> Option<String>;

impl Capabilities {
    pub fn learn(source: &str, render: Render) -> Self {
        let is_held =
            |format: &ReasoningFormat| source.contains(format.open) || source.contains(format.close);
        let mut capabilities =
            Self { reasoning: ReasoningFormat::ALL.into_iter().find(is_held), ..Self::default() };
        capabilities.numbers_calls = source.contains("<|tool_call_argument_begin|>");
        capabilities.learn_turns(render);
        capabilities.learn_tools(render);
        let implied = CallFormat::IMPLIED.into_iter().find(|(sign, _)| source.contains(sign));
        if let Some((_, format)) = implied.filter(|_| !capabilities.writes_calls) {
            (capabilities.implied_calls, capabilities.loses_remarks) = (Some(format), false);
            capabilities.learn_tools(render);
        }
        capabilities
    }

    /// A model that is asked for the generic format may still answer in its own.
    pub fn call_formats(&self) -> Vec<CallFormat> {
        let mut formats: Vec<_> = (!self.supports_tools).then_some(CallFormat::HERMES).into_iter().collect();
        formats.extend(self.calls);
        formats.dedup();
        formats
    }

    pub fn describe(&self) -> String {
        let calls = match self.calls {
            Some(format) if self.supports_tools => format!("tool calls use the {} format", format.name),
            Some(format) => format!("tool calls use the generic format, or else the {} format", format.name),
            None if self.writes_calls => {
                "tool calls use the generic format, as the template's own is unknown".into()
            }
            None => "tool calls use the generic format, as the template has none".into(),
        };
        match self.reasoning {
            Some(reasoning) => format!("{calls}; reasoning opens with {}", reasoning.open),
            None => calls,
        }
    }

    fn learn_turns(&mut self, render: Render) {
        let question = sample(&[User]);
        let asks = |needs_parts| {
            let prompt = render(&Self { needs_parts, ..Self::default() }, &question, &[]);
            prompt.is_some_and(|prompt| holds(&prompt, &question))
        };
        self.needs_parts = !asks(false) && asks(true);
        let basic = Self { needs_parts: self.needs_parts, ..Self::default() };
        let plain = |sample: &[Message]| render(&basic, sample, &[]);
        let keeps = |roles: &[Role]| {
            let sample = sample(roles);
            // Some templates move the opening instructions into the last turn.
            let (opening, rest) = sample.split_at(usize::from(roles[0] == System));
            plain(&sample).is_some_and(|prompt| holds(&prompt, opening) && holds(&prompt, rest))
        };
        self.opens_with_system = keeps(&[System, User]);
        self.always_keeps_system = keeps(&[System, User, Assistant]);
        self.takes_later_system = keeps(&[System, User, Assistant, System, User]);
        self.takes_repeats = keeps(&[User, User, Assistant, Assistant, User]);

        let mut sample = sample(&[User, Assistant, User]);
        sample[1].content.clear();
        self.takes_empty_answer = plain(&sample).is_some();
        sample[1].reasoning = "Thought".into();
        let prompt = render(&Self { takes_reasoning_block: true, ..basic }, &sample, &[]);
        self.takes_reasoning_block = (prompt.zip(self.reasoning))
            .is_some_and(|(prompt, format)| prompt.contains(&format!("{}Thought", format.open)));
    }

    fn learn_tools(&mut self, render: Render) {
        let parameters =
            json!({ "properties": { "description": { "type": "string", "description": "SampleKey" } } });
        let tools = [Tool { name: "sample_tool".into(), parameters, ..Tool::default() }];
        let keeps = |capabilities: &Self, sample: &[Message]| {
            render(capabilities, sample, &tools).is_some_and(|prompt| holds(&prompt, sample))
        };
        let Some(prompt) = render(self, &exchange(1, &[]), &tools) else { return };
        self.writes_calls = prompt.contains(CALLED);
        self.calls = CallFormat::ALL.into_iter().find(|&format| has_call(&prompt, format));
        self.loses_keyword_names = !prompt.contains("SampleKey");

        let mut remarked = exchange(1, &[Assistant, User]);
        (remarked[1].content, remarked[1].reasoning) = ("Remark".into(), "Thought".into());
        self.loses_remarks = !keeps(self, &remarked);
        self.supports_tools =
            self.calls.is_some() && prompt.contains(&tools[0].name) && keeps(self, &remarked);
        self.takes_several_calls = keeps(self, &exchange(2, &[]));
        self.takes_user_after_result = keeps(self, &exchange(1, &[User]));
    }
}

fn sample(roles: &[Role]) -> Vec<Message> {
    roles.iter().zip(0..).map(|(&role, n)| Message::new(role, format!("Sample{n}"))).collect()
}

/// A question, a turn of nothing but calls, their results, and then turns in these roles.
fn exchange(calls: usize, then: &[Role]) -> Vec<Message> {
    let mut sample = sample(&[&[User, Assistant], &vec![Role::Tool; calls][..], then].concat());
    sample[1].content.clear();
    for n in 0..calls {
        let id = format!("{n:09}");
        sample[2 + n].call_id = Some(id.clone());
        sample[1].calls.push(ToolCall {
            id,
            name: format!("{CALLED}{n}"),
            arguments: r#"{"key":"a"}"#.into(),
        });
    }
    sample
}

/// Whether the texts and calls of these messages are all in the prompt, in order.
fn holds(prompt: &str, messages: &[Message]) -> bool {
    let mut texts = (messages.iter()).flat_map(|message| {
        [&message.content].into_iter().chain(message.calls.iter().map(|call| &call.name))
    });
    texts.try_fold(prompt, |rest, text| Some(rest.split_once(text.as_str())?.1)).is_some()
}

/// Whether the first call of an [`exchange`] parses back from its prompt.
fn has_call(prompt: &str, format: CallFormat) -> bool {
    let Some(name) = prompt.find(CALLED) else { return false };
    let tools = vec![Tool { name: format!("{CALLED}0"), ..Tool::default() }];
    let may_open =
        |answer: &&str| format.first.iter().any(|first| first.chars().next() == answer.chars().next());
    let end = prompt.floor_char_boundary(name + MAX_CALL);
    let answers = (name.saturating_sub(MAX_OPENING)..name).filter_map(|start| prompt.get(start..end));
    let format = AnswerFormat { calls: vec![format], tools, ..AnswerFormat::default() };
    answers.filter(may_open).any(|answer| {
        matches!(&format.parser().push(answer)[..], [Part::Call { .. }, Part::Arguments(arguments), ..]
            if arguments.split_whitespace().collect::<String>() == r#"{"key":"a"}"#)
    })
}
