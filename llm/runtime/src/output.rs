//! From a job's output to events: detokenizing, parsing and stop strings.

use std::sync::Arc;

use kvern_engine::{OutputKind, Steering};
use kvern_grammar::{CallChecker, Validation};
use kvern_text::{AnswerFormat, AnswerReader, Detokenizer, Part, StopFilter, Tokenizer};

use crate::budget::ReasoningBudget;
use crate::{Event, Finish, Norm, Update};

/// What one job's output becomes.
#[derive(Clone)]
pub(crate) enum Output {
    Answer(Box<AnswerStream>),
    Vector { dimensions: usize, norm: Norm },
}

/// An answer, as its tokens come.
#[derive(Clone)]
pub(crate) struct AnswerStream {
    tokenizer: Arc<Tokenizer>,
    reader: AnswerReader,
    budget: Option<ReasoningBudget>,
    checker: Arc<CallChecker>,
    /// The name and arguments of each call to a strict tool.
    strict_calls: Vec<(String, String)>,
    is_in_strict_call: bool,
}

impl Output {
    /// The updates that some output of its job brings. An event that ends the result is the last, in one of its own.
    pub fn updates(&mut self, output: kvern_engine::Output) -> impl Iterator<Item = Update> + use<> {
        let kvern_engine::Output { job, mut stats, kind, validation } = output;
        let mut ending = stats.finish.map(|reason| Event::Finished { reason, stop: None });
        let events = match (self, kind) {
            (Self::Answer(answer), OutputKind::Token(id, logprobs)) => {
                let parts = answer.push(id, stats.finish);
                if let Some(stop) = answer.reader.stopped() {
                    stats.finish = Some(Finish::StopString);
                    ending = Some(Event::Finished { reason: Finish::StopString, stop: Some(stop.into()) });
                } else if stats.finish == Some(Finish::EndToken)
                    && let Err(error) = answer.validate(validation)
                {
                    ending = Some(Event::Failed(error.into()));
                }
                [Event::Token { id, logprobs }].into_iter().chain(parts.into_iter().map(event)).collect()
            }
            (Self::Vector { dimensions, norm }, OutputKind::Pooled(mut vector)) => {
                vector.truncate(*dimensions);
                norm.apply(&mut vector);
                vec![Event::Pooled(vector)]
            }
            (_, OutputKind::PromptScores(scores)) => vec![Event::PromptLogprobs(scores)],
            (_, OutputKind::Failed(error)) => vec![Event::Failed(error.into())],
            (_, OutputKind::Prefill) => Vec::new(),
            _ => unreachable!("a job and its output are made together"),
        };
        let update = move |events| Update { index: job.index, stats, events };
        [events].into_iter().chain(ending.map(|ending| vec![ending])).map(update)
    }

    /// Whether `output` ends an answer that must then be validated, which can take long.
    pub fn is_slow(&self, output: &kvern_engine::Output) -> bool {
        let Self::Answer(answer) = self else { return false };
        let has_calls = answer.reader.may_end_in_call() || !answer.strict_calls.is_empty();
        output.validation.is_some() || has_calls && output.stats.finish == Some(Finish::EndToken)
    }

    /// How the next tokens must be chosen, if reasoning has a budget.
    pub fn steering(&mut self) -> Option<Steering> {
        let Self::Answer(answer) = self else { return None };
        Some(answer.budget.as_mut()?.steering(&answer.reader))
    }
}

impl AnswerStream {
    pub fn new(
        format: &AnswerFormat,
        reasoning_budget: Option<usize>,
        detokenizer: Detokenizer,
        stop: StopFilter,
        tokenizer: Arc<Tokenizer>,
    ) -> Self {
        Self {
            reader: AnswerReader::new(format, format.markers(&tokenizer), detokenizer, stop),
            budget: reasoning_budget.and_then(|tokens| ReasoningBudget::new(tokens, format, &tokenizer)),
            checker: Arc::new(CallChecker::new(&format.tools)),
            strict_calls: Vec::new(),
            is_in_strict_call: false,
            tokenizer,
        }
    }

    /// Takes the next token, which is the last if there is a `finish`, and returns the parts that are now certain.
    fn push(&mut self, token: u32, finish: Option<Finish>) -> Vec<Part> {
        if let Some(budget) = &mut self.budget {
            budget.spend(token, &self.reader);
        }
        let parts = match finish {
            None => self.reader.push(&self.tokenizer, token),
            Some(Finish::EndToken) => self.reader.finish(|name, json| self.checker.check(name, json).is_ok()),
            Some(_) => [self.reader.push(&self.tokenizer, token), self.reader.cut_short()].concat(),
        };
        parts.iter().for_each(|part| self.note_strict_call(part));
        parts
    }

    fn note_strict_call(&mut self, part: &Part) {
        match (part, self.strict_calls.last_mut()) {
            (Part::Call { name }, _) => {
                self.is_in_strict_call = self.checker.is_strict(name);
                self.strict_calls.extend(self.is_in_strict_call.then(|| (name.clone(), String::new())));
            }
            (Part::Arguments(more), Some((_, json))) if self.is_in_strict_call => *json += more,
            _ => {}
        }
    }

    /// Checks what its grammar could not enforce.
    fn validate(&self, text: Option<Validation>) -> Result<(), kvern_grammar::Error> {
        text.map_or(Ok(()), |text| text.run())?;
        self.strict_calls.iter().try_for_each(|(name, json)| self.checker.check(name, json))
    }
}

fn event(part: Part) -> Event {
    match part {
        Part::Text(text) => Event::Text(text),
        Part::Reasoning(text) => Event::Reasoning(text),
        Part::Call { name } => {
            let letters: String = std::iter::repeat_with(fastrand::alphanumeric).take(24).collect();
            Event::ToolCall { id: format!("call_{letters}"), name }
        }
        Part::Arguments(json) => Event::ToolArguments(json),
    }
}
