//! Streams a model's answers to standard output.

use kvern_base::log;
use kvern_engine::{Engine, Error, Finish, Generation, Request, Sampler, SequenceId, Stats, check_length};
use kvern_text::{Message, Part};

use super::format::{Format, Prompt};
use super::screen::Screen;
use crate::outcome::{Failure, Result};
use crate::progress;

/// A loaded model with one sequence, which keeps what it can of a conversation from turn to turn.
pub struct Speaker<'a> {
    engine: Engine,
    sequence: SequenceId,
    sampler: Sampler<'a>,
    format: Format<'a>,
    /// What every request shares.
    request: Request<'a>,
}

impl<'a> Speaker<'a> {
    pub fn new(
        mut engine: Engine,
        sampler: Sampler<'a>,
        format: Format<'a>,
        request: Request<'a>,
    ) -> Result<Self> {
        Ok(Self { sequence: engine.open()?, engine, sampler, format, request })
    }

    /// The prompt for a conversation, if the template accepts it and it fits the context.
    pub fn prompt(&self, messages: &[Message]) -> Result<Prompt> {
        let context = self.engine.context();
        check_length(messages.iter().map(|message| message.content.len()).sum(), context)?;
        let prompt = self.format.prompt(messages)?;
        let tokens = prompt.tokens.len();
        if tokens > context {
            let cause = Error::ContextExceeded { tokens, context };
            return Err(Failure::Failed(format!("{cause}; shorten it, or raise -c")));
        }
        Ok(prompt)
    }

    /// Prints the answer as it comes, until it ends or is `cancelled`, and returns it.
    pub fn answer(&mut self, prompt: Prompt, cancelled: impl Fn() -> bool) -> Result<Message> {
        let Self { engine, sequence, sampler, request, .. } = self;
        sampler.constrain(prompt.constraint);
        let (prompt, settled, parsing) = (&prompt.tokens, prompt.settled, prompt.parsing.as_ref());
        let mut generation =
            Generation::start(engine, *sequence, Request { prompt, settled, parsing, ..*request })?;
        let uncached = prompt.len() - generation.stats().cached;
        let mut bar = (uncached > engine.chunk()).then(|| progress::counting("Reading", uncached, "tokens"));
        let (mut answer, mut screen) = (Message::assistant(""), Screen::new());
        while !cancelled()
            && let Some(parts) = generation.next_parts(engine, sampler)?
        {
            let stats = generation.stats();
            bar = bar
                .filter(|_| stats.generated == 0)
                .inspect(|bar| bar.set_position(stats.prompt.tokens as u64));
            for part in parts {
                match part {
                    Part::Text(text) => {
                        screen.content(&text)?;
                        answer.content += &text;
                    }
                    Part::Reasoning(text) => {
                        screen.reasoning(&text);
                        answer.reasoning += &text;
                    }
                    // No tools are on offer.
                    Part::Call { .. } | Part::Arguments(_) => {}
                }
            }
        }
        drop(bar);
        screen.finish()?;
        if answer.content.is_empty() && !answer.reasoning.is_empty() && generation.stats().finish.is_some() {
            log::warn!("the model ended in its reasoning, so there is no answer");
        }
        report(generation.stats(), engine.context());
        Ok(answer)
    }
}

fn report(Stats { cached, prompt, generated, decoding, drafted, accepted, finish }: Stats, context: usize) {
    if finish == Some(Finish::ContextFull) {
        log::warn!("the answer was cut short, as the context of {context} tokens is full");
    }
    let cached = if cached > 0 { format!(" after {cached} cached") } else { String::new() };
    let (read, reading, writing) = (prompt.tokens, prompt.rate(), decoding.rate());
    let drafts =
        if drafted > 0 { format!("; drafts: {accepted} of {drafted} accepted") } else { String::new() };
    log::info!(
        "[prompt: {read} tokens{cached}, {reading:.1}/s; answer: {generated} tokens, {writing:.1}/s{drafts}]"
    );
}
