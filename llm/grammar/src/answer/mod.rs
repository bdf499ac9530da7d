//! The grammar of a chat's whole answer: reasoning, then text or calls.

mod prose;

use kvern_text::{AnswerFormat, CallFormat, ChatOptions, ReasoningFormat, Start, Tool, ToolChoice};

use super::arguments::Arguments;
use super::calls::Calls;
use super::lark::{Lark, quoted};
use super::markers::{ANY, GAP, split_marker, without};
use super::{Grammar, Refusable};
use prose::Opening;

const MAX_TOOLS: usize = 1000;

pub(super) struct Answer<'a> {
    format: &'a AnswerFormat,
    /// The tools that may be called, and in which formats. Both or neither are empty.
    tools: Vec<&'a Tool>,
    calls: &'a [CallFormat],
    must_call: bool,
    parallel_calls: bool,
    content: Option<&'a Grammar>,
}

impl<'a> Answer<'a> {
    /// `None` if any answer will do.
    pub fn new(
        format: &'a AnswerFormat,
        options: &'a ChatOptions,
        content: Option<&'a Grammar>,
    ) -> Refusable<Option<Self>> {
        let choice = &options.tool_choice;
        let must_call = matches!(choice, ToolChoice::Required | ToolChoice::Named(_));
        let may_call = |tool: &&Tool| match choice {
            ToolChoice::None => false,
            ToolChoice::Named(name) => tool.name == *name,
            ToolChoice::Auto | ToolChoice::Required => true,
        };
        let tools: Vec<&Tool> =
            options.tools.iter().filter(may_call).filter(|_| !format.calls.is_empty()).collect();
        match choice {
            ToolChoice::Named(name) if tools.is_empty() => {
                return Err(format!("tool_choice names {name:?}, which is not among the tools"));
            }
            ToolChoice::Required if tools.is_empty() => {
                return Err("tool_choice requires a call, but there are no tools".into());
            }
            _ if tools.len() > MAX_TOOLS => return Err(format!("there are more than {MAX_TOOLS} tools")),
            _ if format.start == Start::Content && content.is_some() => {
                return Err("it cannot cover a message that is already begun".into());
            }
            _ => {}
        }
        // The model is asked for the first format, and may fall back on another.
        let formats = if must_call { 1 } else { format.calls.len() };
        let calls = if tools.is_empty() { &[] } else { &format.calls[..formats] };
        let parallel_calls = options.parallel_calls && !matches!(choice, ToolChoice::Named(_));
        let answer = Self { format, tools, calls, must_call, parallel_calls, content };
        Ok((answer.has_tools() || content.is_some()).then_some(answer))
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    /// Adds its rules, and returns the expression that matches it.
    pub fn write(&self, lark: &mut Lark, arguments: &mut Arguments) -> Refusable<String> {
        let calls = self
            .calls
            .iter()
            .map(|format| Calls::new(format, &self.tools, self.parallel_calls, arguments, lark));
        let calls = calls.collect::<Refusable<Vec<_>>>()?;
        // It is compiled even if only a call may come, so that a fault in it is always reported.
        let content =
            self.content.map(|content| content.write(lark)).transpose()?.filter(|_| !self.must_call);
        Ok(match self.format.reasoning {
            Some(reasoning) if !reasoning.content.is_empty() => {
                self.messages(reasoning, &calls, content, lark)
            }
            _ => self.text_or_calls(&calls, content, lark),
        })
    }

    /// Whether the model may write any text and stop anywhere in it.
    fn is_free(&self) -> bool {
        !self.must_call && self.content.is_none()
    }

    /// An answer whose content has no marker.
    fn text_or_calls(&self, calls: &[Calls], content: Option<String>, lark: &mut Lark) -> String {
        let AnswerFormat { reasoning, start, .. } = *self.format;
        let has_text = self.is_free() || start == Start::Content;
        let mut choices = Vec::new();
        for calls in calls {
            for &first in calls.format.first {
                match (CallFormat::is_marked(first), has_text) {
                    (true, true) => {}
                    (true, false) => {
                        choices.push(format!("{} {}", lark.spelled_after(GAP, first), calls.named))
                    }
                    (false, _) if start == Start::Content => {}
                    (false, _) => choices.push(calls.unmarked(first, self.content.is_some(), lark)),
                }
            }
        }
        choices.extend(has_text.then(|| self.free_text(calls, lark)));
        // The parser drops white space only beside reasoning.
        let gap = lark.terminal(GAP);
        let after_reasoning =
            choices.iter().cloned().chain(content.iter().map(|content| format!("{gap} {content}")));
        let after_reasoning = lark.choice(after_reasoning);
        choices.extend(content);

        let Some(ReasoningFormat { open, close, .. }) = reasoning else { return lark.choice(choices) };
        // A call may end reasoning that was never closed. Free text allows that, unless its marker is a control token.
        let mut openings = marked_openings(calls);
        openings.retain(|(opening, _)| self.is_free() && lark.control(split_marker(opening).0).is_some());
        let inside = self.message(close, &after_reasoning, &openings, lark);
        match start {
            Start::Fresh => choices.push(format!("{} {inside}", lark.spelled_after(GAP, open))),
            Start::Reasoning => return inside,
            Start::AfterReasoning => return after_reasoning,
            Start::Content => {}
        }
        lark.choice(choices)
    }

    /// An answer that is a row of messages, each with a marker.
    fn messages(
        &self,
        reasoning: ReasoningFormat,
        calls: &[Calls],
        content: Option<String>,
        lark: &mut Lark,
    ) -> String {
        let answer = lark.declare();
        let inside = self.message(reasoning.close, &answer, &[], lark);
        // A marker may start as a call does. The lexer must cut both there, or a name that starts alike would be lost.
        let opening = |marker: &str, lark: &mut Lark| {
            let mut firsts = calls.iter().flat_map(|calls| calls.format.first);
            let shared = firsts.find(|first| marker.starts_with(**first)).unwrap_or(&"");
            format!("{} {}", lark.spelled(shared), lark.spelled(&marker[shared.len()..]))
        };
        let mut choices = vec![format!("{} {inside}", opening(reasoning.open, lark))];
        if let Some(content) = content.or(self.is_free().then(|| inside.clone())) {
            let openings = Vec::from_iter(reasoning.content.iter().map(|marker| opening(marker, lark)));
            choices.push(format!("{} {content}", lark.choice(openings)));
        }
        choices
            .extend(calls.iter().map(|calls| format!("{} {}", lark.any_of(calls.format.first), calls.named)));
        lark.define(&answer, &choices.join(" | "));
        if matches!(self.format.start, Start::Reasoning | Start::Content) { inside } else { answer }
    }

    /// Free text up to `close` and then `rest`, or up to one of `openings`.
    fn message(&self, close: &str, rest: &str, openings: &[Opening], lark: &mut Lark) -> String {
        let text = without([split_marker(close).0]);
        let exits = |text: &str, lark: &mut Lark| {
            let closed = format!("{} {rest}", lark.until(text, close));
            self.is_free().then(|| text.to_owned()).into_iter().chain([closed]).collect()
        };
        prose::write([&text, &text], openings, exits, lark)
    }

    /// Text that starts neither as reasoning nor as a call with no marker, and any calls after it.
    fn free_text(&self, calls: &[Calls], lark: &mut Lark) -> String {
        let mut starts = Vec::new();
        for calls in calls.iter().filter(|_| self.format.start != Start::Content) {
            let unmarked = calls.format.first.iter().filter(|first| !CallFormat::is_marked(first));
            starts.extend(unmarked.map(|first| calls.telling_start(first)));
        }
        let reasoning = self.format.reasoning.filter(|_| self.format.start == Start::Fresh);
        starts.extend(reasoning.map(|reasoning| quoted(split_marker(reasoning.open).0)));

        let openings = marked_openings(calls);
        let later = without(openings.iter().map(|(opening, _)| split_marker(opening).0));
        let mut first = later.clone();
        if !starts.is_empty() {
            first += &format!(r" & ~(/\s*/ ({}) {ANY})", starts.join(" | "));
        }
        let exits = |text: &str, _: &mut Lark| Vec::from_iter(self.is_free().then(|| text.to_owned()));
        prose::write([&first, &later], &openings, exits, lark)
    }
}

fn marked_openings<'a>(calls: &'a [Calls]) -> Vec<Opening<'a>> {
    let openings = calls.iter().flat_map(|calls| calls.format.first.iter().map(move |&first| (first, calls)));
    openings.filter(|(first, _)| CallFormat::is_marked(first)).collect()
}
