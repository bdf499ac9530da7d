//! The one kind of answer: for each choice, blocks of text, reasoning and calls, which grow as events come.

use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use kvern_engine::{Event, Finish, Score, Stats};
use kvern_text::Part;

use crate::Result;
use crate::service::Service;

pub struct Answer {
    pub service: Arc<Service>,
    pub created: i64,
    /// What follows each protocol's prefix in the ids of this answer and its blocks.
    pub id: String,
    pub prompts: Vec<Vec<u32>>,
    /// Those of the first prompt, then those of the next.
    pub choices: Vec<Choice>,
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

/// What one event did to a choice.
pub struct Update {
    pub choice: usize,
    /// Each with the index of its block.
    pub changes: Vec<(usize, Change)>,
    /// The tokens that are new.
    pub tokens: Range<usize>,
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
    pub fn new(service: Arc<Service>, prompts: Vec<Vec<u32>>, choices: Vec<Choice>) -> Self {
        Self { service, created: Timestamp::now().as_second(), id: new_id(), prompts, choices }
    }

    pub fn model(&self) -> &str {
        &self.service.offer.name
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

    pub fn apply(&mut self, index: usize, event: Event) -> Result<Update> {
        let choice = &mut self.choices[index];
        let (known, mut changes) = (choice.tokens.len(), Vec::new());
        let mut parts = match event {
            Event::PromptScores(scores) => {
                choice.prompt_scores.extend(scores);
                Vec::new()
            }
            Event::Token { token, parts, score } => {
                choice.tokens.push(token);
                choice.scores.extend(score);
                parts
            }
            Event::Finished { stats, stop } => {
                (choice.stats, choice.stop) = (stats, stop);
                Vec::new()
            }
            Event::Failed(error) => return Err(error.into()),
        };
        if self.service.offer.inlines_reasoning {
            parts = choice.inline_reasoning(parts);
        }
        parts.into_iter().for_each(|part| choice.add(part, &mut changes));
        if choice.blocks.last().is_some_and(|last| last.kind == BlockKind::Reasoning) {
            choice.reasoning_tokens += choice.tokens.len() - known;
        }
        if choice.stats.finish.is_some() {
            choice.close_last(&mut changes);
        }
        Ok(Update { choice: index, changes, tokens: known..choice.tokens.len() })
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

    fn add(&mut self, part: Part, changes: &mut Vec<(usize, Change)>) {
        let (kind, text) = match part {
            Part::Text(text) => (Some(BlockKind::Text), text),
            Part::Reasoning(text) => (Some(BlockKind::Reasoning), text),
            Part::Arguments(text) => (None, text),
            // A model's own ids repeat from turn to turn, which confuses agents.
            Part::Call { name, .. } => {
                return self.open(BlockKind::Call { id: format!("call_{}", new_id()), name }, changes);
            }
        };
        if text.is_empty() {
            return;
        }
        if let Some(kind) = kind.filter(|kind| self.blocks.last().is_none_or(|last| last.kind != *kind)) {
            self.open(kind, changes);
        }
        let last = self.blocks.len() - 1;
        self.blocks[last].text += &text;
        changes.push((last, Change::Grew(text)));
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

    fn inline_reasoning(&mut self, parts: Vec<Part>) -> Vec<Part> {
        let mut inlined = Vec::new();
        for part in parts {
            let reasons = matches!(part, Part::Reasoning(_));
            if std::mem::replace(&mut self.is_in_think_tags, reasons) != reasons {
                inlined.push(Part::Text(if reasons { "<think>" } else { "</think>" }.into()));
            }
            inlined.push(if let Part::Reasoning(text) = part { Part::Text(text) } else { part });
        }
        inlined
    }
}

impl Update {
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
