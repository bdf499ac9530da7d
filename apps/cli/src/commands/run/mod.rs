//! `kvern run`: one answer, or a chat.

mod chat;
mod screen;
mod session;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_plan::Profile;
use kvern_runtime::{Builder, CacheUse, DiskCache, EngineError, Image, Message, Options, Request};

use crate::flags::values::{Limit, limit};
use crate::flags::{
    ComputeFlags, ContextFlag, DiskFlags, GrammarFlags, ModelFlags, ProfileFlag, SamplingFlags,
    SpeculativeFlags, TemplateFlags, TextFlags, VisionFlags,
};
use crate::input::{self, as_prompt};
use crate::outcome::{Failure, Result};
use session::ChatSession;

const EXAMPLES: &str = "Examples:
  kvern run HuggingFaceTB/SmolLM2-135M-Instruct
  kvern run model.gguf -p 'Summarise:' < notes.txt
  kvern run HuggingFaceTB/SmolVLM-256M-Instruct --image photo.jpg -p 'What is this?'";

/// Chat in the terminal, or answer once if given a prompt or piped text
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten, next_help_heading = "Prompt")]
    text: TextFlags,
    /// A picture to show the model; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    image: Vec<PathBuf>,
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
    /// Continue the text, with no chat template [-no-cnv]
    #[arg(long, aliases = ["no-cnv", "no-conversation"])]
    raw: bool,
    #[command(flatten)]
    template: TemplateFlags,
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
    vision: VisionFlags,
    #[command(flatten)]
    speculative: SpeculativeFlags,
    #[command(flatten, next_help_heading = "Computing")]
    context: ContextFlag,
    #[command(flatten)]
    compute: ComputeFlags,
    #[command(flatten)]
    disk: DiskFlags,
    #[command(flatten)]
    profile: ProfileFlag,
}

impl Run {
    pub fn run(&self) -> Result {
        self.profile.around(|profile| self.disk.around(|disk| self.answer(profile, disk)))
    }

    fn answer(&self, profile: Option<Profile>, disk: Option<DiskCache>) -> Result {
        let backend = self.compute.backend()?;
        let system = self.system()?;
        let mut parts = self.given_parts()?;
        let (grammar, images) = (self.grammar.grammar()?, self.images()?);
        let stored = self.model.stored(&self.compute.rope(), self.vision.takes_own_projector())?;
        let mut builder = Builder::new(self.model.open_at(&stored.path, &self.compute.rope())?.into());
        builder.modelfile = stored.modelfile;
        if builder.model().config().transcribes() {
            return Err(EngineError::OnlyTranscribes.into());
        }
        let has_template = !self.raw && self.template.apply(&mut builder)?;
        if !has_template && !self.raw {
            log::warn!("the model has no chat template, so it will continue the text");
        }
        GrammarFlags::check(grammar.as_ref(), &builder)?;
        let request = Request {
            sampling: self.sampling.over(builder.sampling()?)?,
            max_tokens: self.predict.and_then(|Limit(tokens)| tokens),
            stop: self.stop.iter().map(|text| self.text.literal(text)).collect::<Result<_>>()?,
            grammar,
            show_control: self.special,
            // Only the prefix cache reaches the disk.
            cache: if disk.is_some() { CacheUse::Prefix } else { CacheUse::Session },
            ..Request::default()
        };
        builder.check_settings(&request)?;

        let on_terminal = io::stdin().is_terminal();
        let chats = self.interactive || (on_terminal && parts.is_empty() && !self.no_stdin);
        if !chats && !on_terminal && !self.no_stdin {
            input::await_stdin("waiting for text on standard input; pass --no-stdin to leave it unread");
            parts.push(as_prompt(&input::read_stdin()?));
        }
        parts.retain(|part| !part.is_empty());
        let prompt = parts.join("\n\n");
        // An empty -p is how one asks a model to write from nothing.
        if !chats && prompt.is_empty() && self.text.prompt.is_none() && images.is_empty() {
            return Err(Failure::Usage("the prompt is empty: give one with -p, -f or standard input".into()));
        }

        builder.options = Options { context: self.context.tokens(), profile, ..self.compute.options() };
        self.speculative.apply(&mut builder, &self.model)?;
        self.vision.choose(&mut builder, stored.projector);
        self.vision.place(&mut builder, &self.compute, &*backend);
        builder.disk_cache = disk;
        let template = has_template.then(|| self.template.options());
        let mut session = ChatSession { runtime: builder.load(&*backend)?, request, template };
        if !images.is_empty() {
            session.check_sight()?;
        }
        if chats && (prompt.is_empty() || !self.single_turn) {
            return chat::chat(&mut session, system, prompt, images, self.single_turn);
        }
        let messages: Vec<Message> =
            system.into_iter().chain([Message::user(prompt).after_images(images)]).collect();
        session.answer(session.prepare(&messages)?, || false).map(drop)
    }

    fn system(&self) -> Result<Option<Message>> {
        let text = match (&self.system_prompt, &self.system_prompt_file) {
            (Some(text), _) => self.text.literal(text)?,
            (_, Some(path)) => as_prompt(&input::read_file(path)?),
            (None, None) => return Ok(None),
        };
        Ok(Some(Message::system(text)))
    }

    /// As in llama.cpp, commas may separate them.
    fn images(&self) -> Result<Vec<Image>> {
        let paths = self.image.iter().flat_map(|path| match path.to_str() {
            Some(list) if !path.exists() => list.split(',').map(PathBuf::from).collect(),
            _ => vec![path.clone()],
        });
        paths.map(|path| input::read_image(&path)).collect()
    }

    /// The parts of the prompt that flags give.
    fn given_parts(&self) -> Result<Vec<String>> {
        let prompt = self.text.prompt.iter().map(|text| self.text.literal(text));
        prompt.chain(self.text.file.iter().map(|path| Ok(as_prompt(&input::read_file(path)?)))).collect()
    }
}
