//! The one kind of answer: for each choice, blocks of text, reasoning and calls, which grow as events come.

use std::ops::Range;

use jiff::Timestamp;
use kvern_runtime::{Event, Finish, Score, Stats, Update};

use crate::Result;
use crate::models::Lease;

pub struct Answer {
    pub service: Lease,
    pub created: i64,
    /// What follows each protocol's prefix in the ids of this answer and its blocks.
    pub id: String,
    pub prompts: Vec<Vec<u32>>,
    /// Those of the first prompt, then those of the next.
    pub choices: Vec<Choice>,
    pub reports: Reports,
}

/// What a stream tells besides the answer, in the protocols that have a place for it.
#[derive(Clone, Copy)]
pub struct Reports {
    /// How much of the prompt has been computed, after each step of prefill.
    pub progress: bool,
    /// The counts and rates so far, with each token.
    pub timings: bool,
}

#[derive(Default)]
pub struct Choice {
    pub blocks: Vec<Block>,
    pub tokens: Vec<u32>,
    /// One for each token, if they were asked for.
    pub scores: Vec<Score>,
    /// One for each token of the prompt but its first, if they were asked for.
    pub prompt_scores: Vec<Score>,
    pub reasoning_tokens: usize,
    pub stats: Stats,
    /// The stop string that ended it.
    pub stop: Option<String>,
    is_in_think_tags: bool,
}

pub struct Block {
    pub kind: BlockKind,
    /// For a call, its arguments as JSON.
    pub text: String,
    /// How many of the blocks before it are calls.
    pub earlier_calls: usize,
}

#[derive(PartialEq)]
pub enum BlockKind {
    Text,
    Reasoning,
    Call { id: String, name: String },
}

/// What one update did to a choice.
pub struct Delta {
    pub choice: usize,
    /// Each with the index of its block.
    pub changes: Vec<(usize, Change)>,
    /// The tokens that are new.
    pub tokens: Range<usize>,
    /// Whether it tells only of a step of prefill.
    pub is_prefill: bool,
}

pub enum Change {
    Opened,
    Grew(String),
    Closed,
}

/// Why a choice ended, as clients tell endings apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Done,
    Calls,
    StopString,
    Length,
}

/// The tokens of a whole request. A prompt counts once, however many choices it has.
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
}

impl Answer {
    pub fn new(service: Lease, prompts: Vec<Vec<u32>>, choices: usize, reports: Reports) -> Self {
        let choices = std::iter::repeat_with(Choice::default).take(choices).collect();
        Self { service, created: Timestamp::now().as_second(), id: new_id(), prompts, choices, reports }
    }

    pub fn model(&self) -> &str {
        &self.service.policy.name
    }

    pub fn prompt_of(&self, choice: usize) -> &[u32] {
        &self.prompts[choice / self.choices_a_prompt()]
    }

    pub fn is_complete(&self) -> bool {
        self.choices.iter().all(|choice| choice.stats.finish.is_some())
    }

    pub fn first_unfinished(&self) -> usize {
        self.choices.iter().position(|choice| choice.ending().is_none()).unwrap_or(0)
    }

    pub fn usage(&self) -> Usage {
        Usage {
            prompt: self.prompts.iter().map(Vec::len).sum(),
            cached: self
                .choices
                .iter()
                .step_by(self.choices_a_prompt())
                .map(|choice| choice.stats.cached)
                .sum(),
            generated: self.choices.iter().map(|choice| choice.tokens.len()).sum(),
        }
    }

    pub fn apply(&mut self, Update { index, stats, mut events }: Update) -> Result<Delta> {
        let choice = &mut self.choices[index];
        let (known, mut changes) = (choice.tokens.len(), Vec::new());
        let is_prefill = events.is_empty();
        // The last token's update has a reason already, but the choice ends only with the next.
        choice.stats = Stats { finish: None, ..stats };
        if self.service.policy.inlines_reasoning {
            events = choice.inline_reasoning(events);
        }
        for event in events {
            match event {
                Event::PromptLogprobs(scores) => choice.prompt_scores.extend(scores),
                Event::Token { id, logprobs } => {
                    choice.tokens.push(id);
                    choice.scores.extend(logprobs);
                }
                Event::Text(text) => choice.write(BlockKind::Text, text, &mut changes),
                Event::Reasoning(text) => choice.write(BlockKind::Reasoning, text, &mut changes),
                Event::ToolCall { id, name } => choice.open(BlockKind::Call { id, name }, &mut changes),
                Event::ToolArguments(json) => choice.grow(json, &mut changes),
                Event::Finished { stop, .. } => (choice.stats, choice.stop) = (stats, stop),
                Event::Failed(error) => return Err(error.into()),
                Event::Pooled(_) => unreachable!("a route that generates sends no passages"),
            }
        }
        if choice.blocks.last().is_some_and(|last| last.kind == BlockKind::Reasoning) {
            choice.reasoning_tokens += choice.tokens.len() - known;
        }
        if choice.stats.finish.is_some() {
            choice.close_last(&mut changes);
        }
        Ok(Delta { choice: index, changes, tokens: known..choice.tokens.len(), is_prefill })
    }

    fn choices_a_prompt(&self) -> usize {
        self.choices.len() / self.prompts.len()
    }
}

impl Choice {
    pub fn ending(&self) -> Option<Ending> {
        Some(match self.stats.finish? {
            Finish::EndToken if self.blocks.iter().any(Block::is_call) => Ending::Calls,
            Finish::EndToken => Ending::Done,
            Finish::StopString => Ending::StopString,
            _ => Ending::Length,
        })
    }

    /// All the blocks of one kind, joined.
    pub fn joined(&self, kind: &BlockKind) -> String {
        self.blocks.iter().filter(|block| block.kind == *kind).map(|block| block.text.as_str()).collect()
    }

    /// Adds to the last block, or to a new one if that is of another kind.
    fn write(&mut self, kind: BlockKind, text: String, changes: &mut Vec<(usize, Change)>) {
        if !text.is_empty() && self.blocks.last().is_none_or(|last| last.kind != kind) {
            self.open(kind, changes);
        }
        self.grow(text, changes);
    }

    fn grow(&mut self, text: String, changes: &mut Vec<(usize, Change)>) {
        if !text.is_empty() {
            let last = self.blocks.len() - 1;
            self.blocks[last].text += &text;
            changes.push((last, Change::Grew(text)));
        }
    }

    fn open(&mut self, kind: BlockKind, changes: &mut Vec<(usize, Change)>) {
        self.close_last(changes);
        changes.push((self.blocks.len(), Change::Opened));
        let earlier_calls =
            self.blocks.last().map_or(0, |last| last.earlier_calls + usize::from(last.is_call()));
        self.blocks.push(Block { kind, text: String::new(), earlier_calls });
    }

    fn close_last(&self, changes: &mut Vec<(usize, Change)>) {
        changes.extend(self.blocks.len().checked_sub(1).map(|last| (last, Change::Closed)));
    }

    fn inline_reasoning(&mut self, events: Vec<Event>) -> Vec<Event> {
        let mut inlined = Vec::new();
        for event in events {
            let reasons = match event {
                Event::Reasoning(_) => true,
                Event::Text(_) | Event::ToolCall { .. } => false,
                _ => self.is_in_think_tags,
            };
            if std::mem::replace(&mut self.is_in_think_tags, reasons) != reasons {
                inlined.push(Event::Text(if reasons { "<think>" } else { "</think>" }.into()));
            }
            inlined.push(if let Event::Reasoning(text) = event { Event::Text(text) } else { event });
        }
        inlined
    }
}

impl Delta {
    /// The new text, of an answer that has no other kind of block.
    pub fn text(&self) -> String {
        let texts =
            self.changes.iter().map(|(_, change)| if let Change::Grew(text) = change { &**text } else { "" });
        texts.collect()
    }
}

impl Block {
    pub fn is_call(&self) -> bool {
        matches!(self.kind, BlockKind::Call { .. })
    }
}

pub fn new_id() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(24).collect()
}
