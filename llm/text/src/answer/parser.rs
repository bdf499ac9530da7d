//! Takes an answer apart while it is being written.

use std::mem::take;

use serde_json::Value as Json;

use super::arguments::{Arguments, Step};
use super::candidate::Candidate;
use super::cursor::{Cursor, Miss, Scan, first_of, maybe};
use super::{AnswerFormat, CallFormat, Start};

/// Says whether a tool of this name takes these arguments.
pub(super) type Fit<'a> = &'a dyn Fn(&str, &str) -> bool;

/// A piece of an answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// More of the content.
    Text(String),
    /// More of the reasoning.
    Reasoning(String),
    /// Starts a call.
    Call {
        /// The tool's name.
        name: String,
    },
    /// More of the latest call's JSON object.
    Arguments(String),
}

/// Splits an answer into content, reasoning and calls, in linear time.
///
/// The parts, joined, are the same however the text is cut. Only markers and the white space around
/// them are left out: a call that goes wrong before its arguments is text, and one that goes wrong
/// later has arguments that are not valid JSON. A whole call to an offered tool also counts at the end of
/// reasoning that was never closed, and without its tags if it is all of the content.
///
/// ```
/// use kvern_text::{AnswerFormat, CallFormat, Part};
///
/// let mut parser = AnswerFormat { calls: vec![CallFormat::HERMES], ..Default::default() }.parser();
/// assert_eq!(parser.push("One moment.\n<tool_"), [Part::Text("One moment.".into())]);
/// assert_eq!(
///     parser.push(r#"call>{"name": "look", "arguments": {"at": "#),
///     [Part::Call { name: "look".into() }, Part::Arguments(r#"{"at": "#.into())],
/// );
/// assert_eq!(parser.push("3}}</tool_call>"), [Part::Arguments("3}".into())]);
/// assert_eq!(parser.finish(), []);
/// ```
#[derive(Clone, Debug)]
pub struct AnswerParser {
    format: AnswerFormat,
    state: State,
    /// Text that may be the start of a marker.
    held: String,
    /// White space that is left out if a marker follows.
    space: String,
    /// Whether that white space follows a marker of reasoning, and is left out anyway.
    trims: bool,
    /// Arguments that are not among the parts yet.
    json: String,
    candidate: Option<Box<Candidate>>,
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum State {
    BeforeContent,
    Reasoning,
    Content,
    Arguments(CallFormat, Box<Arguments>),
    AfterCall(CallFormat),
}

/// A call up to its arguments, which a model may leave out.
struct Heading<'a> {
    format: CallFormat,
    name: &'a str,
    arguments: Option<Arguments>,
    after: Cursor<'a>,
}

impl AnswerParser {
    pub(super) fn new(format: AnswerFormat) -> Self {
        let state = match format.start {
            Start::Fresh | Start::AfterReasoning => State::BeforeContent,
            Start::Reasoning => State::Reasoning,
            Start::Content => State::Content,
        };
        let trims = format.start == Start::AfterReasoning;
        Self {
            format,
            state,
            held: String::new(),
            space: String::new(),
            trims,
            json: String::new(),
            candidate: None,
            parts: Vec::new(),
        }
    }

    /// Takes the next piece of the answer, and returns the parts that are now certain.
    pub fn push(&mut self, text: &str) -> Vec<Part> {
        self.held.push_str(text);
        self.read(false);
        self.flush_arguments();
        take(&mut self.parts)
    }

    /// Ends an answer that the model has ended, and returns what was held back.
    pub fn finish(&mut self) -> Vec<Part> {
        self.finish_checking(&|_, _| true)
    }

    /// The same, but a call that lacks its tags or lies in open reasoning counts only if its name and arguments `fit`.
    pub(super) fn finish_checking(&mut self, fit: Fit) -> Vec<Part> {
        if let State::AfterCall(format) = self.state
            && matches!(ending(format, Cursor::new(&self.held, false)), Err(Miss::NotYet))
        {
            self.held.clear();
        }
        self.read_to_end();
        if let Some(calls) = self.candidate.as_mut().and_then(|candidate| candidate.calls(fit)) {
            self.candidate = None;
            self.parts.extend(calls);
        }
        self.release_candidate();
        take(&mut self.parts)
    }

    /// Ends an answer that has reached a limit, and returns what was held back, but for the start of a marker.
    pub fn cut_short(&mut self) -> Vec<Part> {
        let may_be_json = matches!(self.state, State::BeforeContent) && self.held.starts_with('{');
        if self.is_undecided() && !may_be_json {
            self.held.clear();
            self.space.clear();
        }
        self.read_to_end();
        self.release_candidate();
        take(&mut self.parts)
    }

    pub(super) fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning)
    }

    pub(super) fn may_reason(&self) -> bool {
        let reopens = self.format.reasoning.is_some_and(|reasoning| !reasoning.content.is_empty());
        reopens || matches!(self.state, State::BeforeContent | State::Reasoning)
    }

    pub(super) fn is_in_content(&self) -> bool {
        !matches!(self.state, State::Reasoning | State::Arguments(..))
    }

    pub(super) fn has_candidate(&self) -> bool {
        self.candidate.is_some()
    }

    pub(super) fn is_undecided(&self) -> bool {
        !self.held.is_empty()
    }

    fn read_to_end(&mut self) {
        self.read(true);
        match &mut self.state {
            State::Arguments(_, arguments) => arguments.cut_short(&mut self.json),
            State::AfterCall(_) => {}
            _ => self.write(None),
        }
        self.flush_arguments();
    }

    fn read(&mut self, is_final: bool) {
        let mut held = take(&mut self.held);
        let mut start = 0;
        while let Ok(after) = self.step(Cursor::new(&held[start..], is_final)) {
            start += after.taken;
        }
        held.drain(..start);
        self.held = held;
    }

    fn step<'a>(&mut self, at: Cursor<'a>) -> Scan<Cursor<'a>> {
        if let State::Arguments(format, arguments) = &mut self.state {
            let sequel = |at: Cursor| {
                if maybe(maybe(at.any(format.close))?.unwrap_or(at).end())?.is_some() {
                    return Ok(());
                }
                let (name, _) = at.any(format.next)?.called(format)?;
                self.format.tools.iter().any(|tool| tool.name == name).then_some(()).ok_or(Miss::No)
            };
            return Ok(match arguments.step(at, &sequel, &mut self.json)? {
                Step::More(after) => after,
                Step::Done(after) => {
                    self.state = State::AfterCall(*format);
                    self.flush_arguments();
                    after
                }
            });
        }
        let (character, after) = at.character()?;
        if character.is_whitespace() && self.marker_may_follow() {
            self.space.push(character);
        } else if let Some(after) = maybe(self.marker(at))? {
            self.space.clear();
            return Ok(after);
        } else {
            if self.candidate.is_none() {
                self.candidate = maybe(self.candidate_at(at))?;
            }
            self.write(Some(character));
        }
        Ok(after)
    }

    fn marker_may_follow(&self) -> bool {
        let AnswerFormat { reasoning, calls, .. } = &self.format;
        match self.state {
            State::Content => {
                reasoning.is_some_and(|reasoning| !reasoning.content.is_empty())
                    || calls
                        .iter()
                        .flat_map(|format| format.first)
                        .any(|opening| CallFormat::is_marked(opening))
            }
            _ => reasoning.is_some() || !calls.is_empty(),
        }
    }

    /// Passes the marker at `at`, and enters what it opens.
    fn marker<'a>(&mut self, at: Cursor<'a>) -> Scan<Cursor<'a>> {
        if let Some((state, after)) = maybe(self.reasoning_marker(at))? {
            self.release_candidate();
            self.trims = !matches!(state, State::Content);
            self.state = state;
            return Ok(after);
        }
        if let Some(Heading { format, name, arguments, after }) = maybe(self.call(at))? {
            self.release_candidate();
            self.parts.push(Part::Call { name: name.into() });
            self.parts.extend(arguments.is_none().then(|| Part::Arguments("{}".into())));
            self.state = arguments.map_or(State::AfterCall(format), |it| State::Arguments(format, it.into()));
            self.trims = false;
            return Ok(after);
        }
        let State::AfterCall(format) = self.state else { return Err(Miss::No) };
        ending(format, at)
    }

    fn reasoning_marker<'a>(&self, at: Cursor<'a>) -> Scan<(State, Cursor<'a>)> {
        let markers = self.format.reasoning.ok_or(Miss::No)?;
        if let State::BeforeContent = self.state {
            if let Some(after) = maybe(at.expect(markers.open))? {
                return Ok((State::Reasoning, after));
            }
            if let Some(after) = maybe(at.any(markers.content))? {
                return Ok((State::Content, after));
            }
        } else if markers.content.is_empty() && !matches!(self.state, State::Reasoning) {
            return Err(Miss::No);
        }
        Ok((State::BeforeContent, at.expect(markers.close)?))
    }

    fn call<'a>(&self, at: Cursor<'a>) -> Scan<Heading<'a>> {
        match self.state {
            State::Reasoning => return Err(Miss::No),
            State::AfterCall(format) => {
                if let Some(next) = maybe(at.any(format.next).and_then(|at| self.heading(format, at, true)))?
                {
                    return Ok(next);
                }
            }
            _ => {}
        }
        first_of(&self.format.calls, |format| {
            let counts =
                |opening: &&&str| CallFormat::is_marked(opening) || !matches!(self.state, State::Content);
            first_of(format.first.iter().filter(counts), |opening| {
                self.heading(*format, at.expect(opening)?, CallFormat::is_marked(opening))
            })
        })
    }

    /// Finds a call to an offered tool in a place where it may only be quoted.
    fn candidate_at(&self, at: Cursor) -> Scan<Box<Candidate>> {
        let opens = |format: CallFormat, opening: &str| {
            self.heading(format, at.expect(opening)?, false)?;
            Ok(Box::new(Candidate::new(format, &self.format)))
        };
        match self.state {
            State::Reasoning => first_of(&self.format.calls, |format| {
                let marked = format.first.iter().filter(|opening| CallFormat::is_marked(opening));
                first_of(marked, |opening| opens(*format, opening))
            }),
            State::BeforeContent if !self.format.calls.is_empty() => {
                first_of(CallFormat::UNTAGGED.first, |opening| opens(CallFormat::UNTAGGED, opening))
            }
            _ => Err(Miss::No),
        }
    }

    /// Reads from a call's name on. One that `is_meant` may name any tool, and the client reports that.
    fn heading<'a>(&self, format: CallFormat, at: Cursor<'a>, is_meant: bool) -> Scan<Heading<'a>> {
        let (name, at) = at.called(&format)?;
        let tool = self.format.tools.iter().find(|tool| tool.name == name);
        if tool.is_none() && !is_meant {
            return Err(Miss::No);
        }
        if is_meant && let Some(after) = maybe(at.expect("\"}"))? {
            return Ok(Heading { format, name, arguments: None, after });
        }
        let after = if format.after_name.is_empty() { at } else { at.any(format.after_name)? }.skip_space();
        let arguments = Arguments::open(&format, tool.map_or(&Json::Null, |tool| &tool.parameters), after)?;
        Ok(Heading { format, name, arguments: Some(arguments), after })
    }

    /// Passes on the white space that was held back, and then `character`.
    fn write(&mut self, character: Option<char>) {
        if take(&mut self.trims) {
            self.space.clear();
        }
        self.space.extend(character);
        if !self.is_reasoning() {
            self.state = State::Content;
        }
        let text = take(&mut self.space);
        match self.candidate.as_mut().map(|candidate| candidate.push(&text)) {
            Some(true) => {}
            Some(false) => self.release_candidate(),
            None => self.pass_on(text),
        }
    }

    fn release_candidate(&mut self) {
        if let Some(candidate) = self.candidate.take() {
            self.pass_on(candidate.text);
        }
    }

    fn pass_on(&mut self, more: String) {
        let is_reasoning = self.is_reasoning();
        match (self.parts.last_mut(), is_reasoning) {
            _ if more.is_empty() => {}
            (Some(Part::Reasoning(text)), true) | (Some(Part::Text(text)), false) => *text += &more,
            (_, true) => self.parts.push(Part::Reasoning(more)),
            (_, false) => self.parts.push(Part::Text(more)),
        }
    }

    fn flush_arguments(&mut self) {
        if !self.json.is_empty() {
            self.parts.push(Part::Arguments(take(&mut self.json)));
        }
    }
}

/// Passes what ends a call, or all of them.
fn ending(format: CallFormat, at: Cursor) -> Scan<Cursor> {
    first_of([format.after_arguments, format.close], |ending| at.any(ending))
}
