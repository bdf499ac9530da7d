//! The grammar of a chat's whole answer: reasoning, then text or calls.

use kvern_text::{AnswerFormat, CallFormat, ChatOptions, ReasoningFormat, Start, Tool, ToolChoice};

use super::arguments::Arguments;
use super::lark::{Lark, quoted};
use super::markers::{ANY, GAP, pattern, split_marker, without};
use super::{Grammar, Refusable};

const MAX_TOOLS: usize = 1000;

/// Llama 3 may write this token, which gives no text, ahead of a call that has no marker.
const CALL_HINT: &str = "<|python_tag|>";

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
        let formats = if tools.is_empty() {
            0
        } else if must_call {
            1
        } else {
            format.calls.len()
        };
        let parallel_calls = options.parallel_calls && !matches!(choice, ToolChoice::Named(_));
        let answer =
            Self { format, tools, calls: &format.calls[..formats], must_call, parallel_calls, content };
        Ok((answer.has_tools() || content.is_some()).then_some(answer))
    }

    pub fn has_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    /// Adds its rules, and returns the expression that matches it.
    pub fn write(&self, lark: &mut Lark, arguments: &mut Arguments) -> Refusable<String> {
        let calls = self.calls.iter().map(|format| self.calls_in(format, lark, arguments));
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
        let text = self.free_text(lark);
        let mut choices = Vec::new();
        for calls in calls {
            for &first in calls.format.first {
                match (is_marked(first), has_text) {
                    (true, true) => choices.push(format!("{} {}", lark.until(&text, first), calls.named)),
                    (true, false) => {
                        choices.push(format!("{} {}", lark.spelled_after(GAP, first), calls.named))
                    }
                    (false, _) if start == Start::Content => {}
                    (false, _) => choices.push(self.unmarked(first, calls, lark)),
                }
            }
        }
        choices.extend(self.is_free().then_some(text));
        // The parser drops white space only beside reasoning.
        let gap = lark.terminal(GAP);
        let after_reasoning =
            choices.iter().cloned().chain(content.iter().map(|content| format!("{gap} {content}")));
        let after_reasoning = lark.choice(after_reasoning);
        choices.extend(content);

        let Some(ReasoningFormat { open, close, .. }) = reasoning else { return lark.choice(choices) };
        let inside = self.message(close, &after_reasoning, lark);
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
        let inside = self.message(reasoning.close, &answer, lark);
        let mut choices = vec![format!("{} {inside}", lark.spelled(reasoning.open))];
        if let Some(content) = content.or(self.is_free().then(|| inside.clone())) {
            choices.push(format!("{} {content}", any_of(reasoning.content, lark)));
        }
        choices.extend(
            calls.iter().map(|calls| format!("{} {}", any_of(calls.format.first, lark), calls.named)),
        );
        lark.define(&answer, &choices.join(" | "));
        if matches!(self.format.start, Start::Reasoning | Start::Content) { inside } else { answer }
    }

    /// Free text up to `close`, and then `rest`.
    fn message(&self, close: &str, rest: &str, lark: &mut Lark) -> String {
        let text = without([split_marker(close).0]);
        let closed = format!("{} {rest}", lark.until(&text, close));
        let unclosed = self.is_free().then(|| lark.terminal(&text));
        lark.choice(unclosed.into_iter().chain([closed]))
    }

    /// The terminal for text that opens neither reasoning nor a call.
    fn free_text(&self, lark: &mut Lark) -> String {
        let mut markers = Vec::new();
        let mut starts = Vec::new();
        for format in self.calls {
            for &first in format.first {
                if is_marked(first) {
                    markers.push(split_marker(first).0);
                } else if self.format.start != Start::Content {
                    let names: Vec<String> = self.tools.iter().map(|tool| quoted(&tool.name)).collect();
                    let end: String =
                        format.after_name.iter().flat_map(|after| after.chars()).take(1).collect();
                    starts.push(format!("{} ({}) {}", pattern(first), names.join(" | "), quoted(&end)));
                }
            }
        }
        let reasoning = self.format.reasoning.filter(|_| self.format.start == Start::Fresh);
        starts.extend(reasoning.map(|reasoning| quoted(split_marker(reasoning.open).0)));
        let mut text = without(markers);
        if !starts.is_empty() {
            text += &format!(r" & ~(/\s*/ ({}) {ANY})", starts.join(" | "));
        }
        lark.terminal(&text)
    }

    /// Calls that start like ordinary text, with `first`.
    fn unmarked(&self, first: &str, calls: &Calls, lark: &mut Lark) -> String {
        let mut choices = Vec::new();
        for (tool, rest) in self.tools.iter().zip(&calls.arguments) {
            for after in calls.format.after_name {
                // The lexer must cut this as it cuts the content, or one of them would win before they differ.
                let start = if self.content.is_some() {
                    let parts = json_parts(&format!("{first}{}{after}", tool.name));
                    let space = lark.terminal("\" \"?");
                    format!("({})", parts.join(&format!(" {space} ")) + " " + &space)
                } else {
                    let [first, after] = [first, after].map(|spelling| lark.terminal(&pattern(spelling)));
                    lark.terminal(&format!("{GAP} {first} {} {after}", quoted(&tool.name)))
                };
                choices.push(format!("{start} {rest}"));
            }
        }
        let hint = lark.vocabulary.marker(CALL_HINT).map(|id| format!("<[{id}]>? ")).unwrap_or_default();
        format!("{hint}{} {}", lark.choice(choices), calls.later)
    }

    fn calls_in(
        &self,
        format: &'a CallFormat,
        lark: &mut Lark,
        arguments: &mut Arguments,
    ) -> Refusable<Calls<'a>> {
        // The other spellings without an id are slips that the parser forgives.
        let endings = format.after_arguments.iter().enumerate();
        let endings: Vec<&str> =
            endings.filter(|(at, end)| *at == 0 || end.contains('*')).map(|(_, end)| *end).collect();
        let (opening, ending) = (any_of(format.after_name, lark), any_of(&endings, lark));
        let rests = self
            .tools
            .iter()
            .map(|tool| Ok(format!("{} {ending}", arguments.write(tool, format.arguments, lark)?)));
        let rests = rests.collect::<Refusable<Vec<_>>>()?;
        let call = self
            .tools
            .iter()
            .zip(&rests)
            .map(|(tool, rest)| format!("{} {opening} {rest}", quoted(&tool.name)));
        let call = lark.choice(call);

        let next = format.next.first().filter(|_| self.parallel_calls);
        let more = next
            .map(|next| format!("({} {call})*", lark.spelled_after(GAP, next.trim_start())))
            .unwrap_or_default();
        let later = format!(
            "{more} {} {}",
            format.close.first().map(|close| lark.spelled_after(GAP, close)).unwrap_or_default(),
            lark.terminal(GAP)
        );
        Ok(Calls { format, named: format!("{call} {later}"), arguments: rests, later })
    }
}

/// Expressions for the calls of one format.
struct Calls<'a> {
    format: &'a CallFormat,
    /// From the first call's name to the end of the answer.
    named: String,
    /// For each tool, from its arguments to the end of its call.
    arguments: Vec<String>,
    /// From the end of the first call to the end of the answer.
    later: String,
}

fn is_marked(first: &str) -> bool {
    first.starts_with(['<', '['])
}

fn any_of(spellings: &[&str], lark: &mut Lark) -> String {
    let choices: Vec<String> = spellings.iter().map(|spelling| lark.spelled(spelling)).collect();
    lark.choice(choices)
}

/// The strings and the marks of a stretch of JSON, each as a terminal.
fn json_parts(json: &str) -> Vec<String> {
    let parts = json.split('"').enumerate().flat_map(|(at, part)| match at % 2 {
        0 => part.matches(|mark| mark != ' ').map(quoted).collect(),
        _ => vec![quoted(&format!("\"{part}\""))],
    });
    parts.collect()
}
