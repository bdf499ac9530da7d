//! The grammar of the calls in an answer, in one format.

use std::collections::BTreeSet;

use kvern_text::{ArgumentStyle, CallFormat, Tool};

use crate::Refusable;
use crate::arguments::Arguments;
use crate::lark::{Lark, quoted};
use crate::markers::{GAP, pattern};

/// Llama 3 may write this token, which gives no text, ahead of a call that has no marker.
const CALL_HINT: &str = "<|python_tag|>";

/// Expressions for the parts of the calls.
pub(crate) struct Calls<'a> {
    pub format: &'a CallFormat,
    /// From the first call's name to the end of the answer.
    pub named: String,
    /// Each tool's name, and what runs from its arguments to the end of its call.
    tools: Vec<(&'a str, String)>,
    /// From the end of the first call to the end of the answer.
    later: String,
}

impl<'a> Calls<'a> {
    pub fn new(
        format: &'a CallFormat,
        tools: &[&'a Tool],
        parallel: bool,
        arguments: &mut Arguments,
        lark: &mut Lark,
    ) -> Refusable<Self> {
        // The other endings that hold no id are slips, which only the parser forgives.
        let with_id = format.after_arguments.iter().filter(|ending| ending.contains('*'));
        let endings: Vec<&str> = format.after_arguments.first().into_iter().chain(with_id).copied().collect();
        let has_own_ending = matches!(format.arguments, ArgumentStyle::Tagged(_));
        let ending = if has_own_ending { String::new() } else { lark.any_of(&endings) };
        let written = tools.iter().zip(arguments.write(tools, format.arguments, lark)?);
        let tools: Vec<_> =
            written.map(|(tool, written)| (&*tool.name, format!("{written} {ending}"))).collect();
        let mut calls = Vec::new();
        for (name, rest) in &tools {
            let openings = Vec::from_iter(after_name(format, name).map(|after| lark.spelled(&after)));
            calls.push(format!("{} {} {rest}", quoted(name), lark.choice(openings)));
        }
        let call = lark.choice(calls);

        // Each way on starts with the same gap, so that white space never commits the model to one.
        let mut later = String::new();
        if let Some(next) = format.next.first().filter(|_| parallel) {
            later += &format!("({} {call})* ", lark.spelled_after(GAP, next.trim_start()));
        }
        if let Some(close) = format.close.first() {
            later += &format!("{} ", lark.spelled_after(GAP, close));
        }
        later += &lark.terminal(GAP);
        Ok(Self { format, named: format!("{call} {later}"), tools, later })
    }

    /// The part of a terminal for a character that starts a name, be it of an offered tool or not.
    pub fn name_start(&self) -> String {
        let initials: BTreeSet<char> =
            self.tools.iter().filter_map(|(name, _)| name.chars().next()).collect();
        let initials = initials.iter().map(|initial| quoted(&initial.to_string()));
        Vec::from_iter(initials.chain(["/[A-Za-z0-9_]/".into()])).join(" | ")
    }

    /// The part of a terminal for `first` and a tool's whole name, by which a call with no marker is known.
    pub fn telling_start(&self, first: &str) -> String {
        let names: Vec<String> = self.tools.iter().map(|(name, _)| quoted(name)).collect();
        let end: String = self.format.after_name.iter().flat_map(|after| after.chars()).take(1).collect();
        format!("{} ({}) {}", pattern(first), names.join(" | "), quoted(&end))
    }

    /// All the calls, where they start like ordinary text, with `first`. JSON content may be another choice.
    pub fn unmarked(&self, first: &str, beside_json: bool, lark: &mut Lark) -> String {
        let mut choices = Vec::new();
        for (name, rest) in &self.tools {
            for after in after_name(self.format, name) {
                // The lexer must cut this as it cuts the content, or one of them would win before they differ.
                let start = if beside_json {
                    let space = lark.terminal("\" \"?");
                    let parts = json_parts(&format!("{first}{name}{after}"));
                    parts.iter().flat_map(|part| [part, " ", &space, " "]).collect()
                } else {
                    let [first, after] = [first, &after].map(|spelling| lark.terminal(&pattern(spelling)));
                    lark.terminal(&format!("{GAP} {first} {} {after}", quoted(name)))
                };
                choices.push(format!("{start} {rest}"));
            }
        }
        let hint = lark.vocabulary.marker(CALL_HINT).map(|id| format!("<[{id}]>? ")).unwrap_or_default();
        format!("{hint}{} {}", lark.choice(choices), self.later)
    }
}

/// The ways from a tool's name to its arguments.
fn after_name(format: &CallFormat, name: &str) -> impl Iterator<Item = String> {
    format.after_name.iter().map(move |after| after.replace('@', name))
}

/// The strings and the marks of a stretch of JSON, each as a terminal.
fn json_parts(json: &str) -> Vec<String> {
    let parts = json.split('"').enumerate().flat_map(|(at, part)| match at % 2 {
        0 => part.matches(|mark| mark != ' ').map(quoted).collect(),
        _ => vec![quoted(&format!("\"{part}\""))],
    });
    parts.collect()
}
