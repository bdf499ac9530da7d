//! `kvern run`: one answer, or a chat.

mod chat;
mod format;
mod screen;
mod speaker;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use kvern_engine::{Options, Request, Sampler, Sampling};
use kvern_plan::Profile;
use kvern_text::{DecodeOptions, Message};

use crate::flags::values::{Limit, limit};
use crate::flags::{
    ComputeFlags, ContextFlag, DraftFlags, GrammarFlags, ModelFlags, ProfileFlag, SamplingFlags, TextFlags,
};
use crate::input::{self, as_prompt};
use crate::outcome::{Failure, Result};
use format::FormatFlags;
use speaker::Speaker;

const EXAMPLES: &str = "Examples:
  kvern run HuggingFaceTB/SmolLM2-135M-Instruct
  kvern run model.gguf -p 'Summarise:' < notes.txt";

/// Chat in the terminal, or answer once if given a prompt or piped text
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten, next_help_heading = "Prompt")]
    text: TextFlags,
    /// Leave standard input unread
    #[arg(long, conflicts_with = "interactive")]
    no_stdin: bool,
    /// Instructions for the model [-sys]
    #[arg(long, alias = "sys", value_name = "TEXT")]
    system_prompt: Option<String>,
    /// A file of instructions [-sysf]
    #[arg(long, alias = "sysf", value_name = "FILE", conflicts_with = "system_prompt", hide = true)]
    system_prompt_file: Option<PathBuf>,
    /// Chat, even after a prompt or from a pipe [-cnv]
    #[arg(short, long, aliases = ["cnv", "conversation", "if", "interactive-first"])]
    interactive: bool,
    #[command(flatten)]
    format: FormatFlags,
    /// The most tokens in an answer; -1 is no limit
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", value_parser = limit)]
    #[arg(env = "LLAMA_ARG_N_PREDICT", hide_env = true, help_heading = "Answer")]
    predict: Option<Limit>,
    /// Text that ends an answer; repeatable
    #[arg(short = 'r', long, alias = "reverse-prompt", value_name = "TEXT", help_heading = "Answer")]
    stop: Vec<String>,
    /// Show control tokens [-sp]
    #[arg(long, alias = "sp", help_heading = "Answer", hide = true)]
    special: bool,
    /// Exit after the first answer [-st]
    #[arg(long, alias = "st", help_heading = "Answer", hide = true)]
    single_turn: bool,
    #[command(flatten)]
    grammar: GrammarFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    drafts: DraftFlags,
    #[command(flatten, next_help_heading = "Computing")]
    context: ContextFlag,
    #[command(flatten)]
    compute: ComputeFlags,
    #[command(flatten)]
    profile: ProfileFlag,
}

impl Run {
    pub fn run(&self) -> Result {
        self.profile.around(|profile| self.answer(profile))
    }

    fn answer(&self, profile: Option<Profile>) -> Result {
        let backend = self.compute.backend()?;
        let system = self.system()?;
        let mut parts = self.given_parts()?;
        let grammar = self.grammar.grammar()?;
        let model = self.model.open(&self.compute.rope())?;
        let format = self.format.resolve(&model, grammar)?;
        let sampler = Sampler::new(self.sampling.over(Sampling::from_metadata(model.metadata())?)?, &model)?;
        let stop = self.stop.iter().map(|text| self.text.literal(text)).collect::<Result<Vec<_>>>()?;

        let on_terminal = io::stdin().is_terminal();
        let chats = self.interactive || (on_terminal && parts.is_empty() && !self.no_stdin);
        if !chats && !on_terminal && !self.no_stdin {
            input::await_stdin("waiting for text on standard input; pass --no-stdin to leave it unread");
            parts.push(as_prompt(&input::read_stdin()?));
        }
        parts.retain(|part| !part.is_empty());
        let prompt = parts.join("\n\n");
        // An empty -p is how one asks a model to write from nothing.
        if !chats && prompt.is_empty() && self.text.prompt.is_none() {
            return Err(Failure::Usage("the prompt is empty: give one with -p, -f or standard input".into()));
        }

        let context = self.context.tokens();
        let options = Options { context, profile, drafts: self.drafts.tokens(), ..self.compute.options() };
        let engine = self.drafts.engine(&self.model, &model, &*backend, &options)?;
        let request = Request {
            max_tokens: self.predict.and_then(|Limit(tokens)| tokens),
            stop: &stop,
            decode: DecodeOptions { show_control: self.special, starts_text: format.has_turns() },
            ..Request::default()
        };
        let mut speaker = Speaker::new(engine, sampler, format, request)?;
        if chats && (prompt.is_empty() || !self.single_turn) {
            return chat::chat(&mut speaker, system, prompt, self.single_turn);
        }
        let messages: Vec<Message> = system.into_iter().chain([Message::user(prompt)]).collect();
        speaker.answer(speaker.prompt(&messages)?, || false).map(drop)
    }

    fn system(&self) -> Result<Option<Message>> {
        let text = match (&self.system_prompt, &self.system_prompt_file) {
            (Some(text), _) => self.text.literal(text)?,
            (_, Some(path)) => as_prompt(&input::read_file(path)?),
            (None, None) => return Ok(None),
        };
        Ok(Some(Message::system(text)))
    }

    /// The parts of the prompt that flags give.
    fn given_parts(&self) -> Result<Vec<String>> {
        let prompt = self.text.prompt.iter().map(|text| self.text.literal(text));
        prompt.chain(self.text.file.iter().map(|path| Ok(as_prompt(&input::read_file(path)?)))).collect()
    }
}
