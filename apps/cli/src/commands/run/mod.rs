//! `kvern run`: one answer, or a chat.

mod chat;
mod conversation;
mod keyboard;
mod local;
mod remote;
mod respondent;
mod saved;
mod screen;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::Args;
use kvern_base::log;
use kvern_plan::Profile;
use kvern_runtime::{Builder, CacheUse, DiskCache, EngineError, Grammar, Image, Message, Options, Request};
use serde_json::json;

use crate::flags::values::{Limit, limit, split_paths};
use crate::flags::{
    ComputeFlags, ContextFlag, DiskFlags, GrammarFlags, ModelFlags, ProfileFlag, SamplingFlags,
    SpeculativeFlags, TemplateFlags, TextFlags, VisionFlags,
};
use crate::input::{self, as_prompt};
use crate::outcome::{Failure, Result};
use chat::Chat;
use conversation::Conversation;
use local::Local;
use remote::Remote;
use respondent::Respondent;
use saved::Saved;

const EXAMPLES: &str = "Examples:
  kvern run HuggingFaceTB/SmolLM2-135M-Instruct
  kvern run model.gguf -p 'Summarise:' < notes.txt
  kvern run HuggingFaceTB/SmolVLM-256M-Instruct --image photo.jpg -p 'What is this?'";

/// What is left to do before there can be an answer.
type Load<'a> = Box<dyn FnOnce() -> Result<Box<dyn Respondent>> + 'a>;

/// Chat in the terminal, or answer once if given a prompt or piped text
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Run {
    #[command(flatten)]
    model: ModelFlags,
    /// Ask a running server; MODEL is then one of its models
    #[arg(long, alias = "server-base", value_name = "URL", help_heading = "Model")]
    #[arg(conflicts_with_all = ["raw", "special", "lora", "lora_scaled", "chat_template", "chat_template_file"])]
    server: Option<String>,
    /// That server's key
    #[arg(long, value_name = "KEY", hide = true)]
    api_key: Option<String>,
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
    /// Go on with a conversation that /save saved
    #[arg(long, value_name = "NAME")]
    resume: Option<String>,
    /// Go on with the latest of those
    #[arg(long = "continue", conflicts_with = "resume", hide = true)]
    continues: bool,
    /// Neither read nor write the history of typed lines
    #[arg(long, hide = true)]
    no_history: bool,
    /// Continue the text, with no chat template [-no-cnv]
    #[arg(long, aliases = ["no-cnv", "no-conversation"])]
    raw: bool,
    #[command(flatten)]
    template: TemplateFlags,
    /// The most tokens in an answer; -1 is no limit
    #[arg(short = 'n', long, alias = "n-predict", value_name = "N", value_parser = limit)]
    #[arg(help_heading = "Answer")]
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
        let (system, mut parts, images) = (self.system()?, self.given_parts()?, self.images()?);
        let resumed = self.resume.as_deref().or(self.continues.then_some("")).map(Saved::open).transpose()?;
        let (saved, messages) = resumed.unzip();
        let mut conversation = Conversation::new(messages.unwrap_or_default());
        conversation.system = system.or(conversation.system);
        let request = Request {
            max_tokens: self.predict.and_then(|Limit(tokens)| tokens),
            stop: self.stop.iter().map(|text| self.text.literal(text)).collect::<Result<_>>()?,
            grammar: self.grammar.grammar()?,
            show_control: self.special,
            ..Request::default()
        };
        // Whatever is wrong with the model is said before standard input is waited for, and its weights are read after.
        let load = match &self.server {
            Some(address) => self.remote(address, request)?,
            None => self.local(request, profile, disk)?,
        };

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

        let respondent = load()?;
        if !images.is_empty() {
            respondent.check_sight()?;
        }
        let mut chat = Chat {
            respondent,
            sampling: self.sampling.clone(),
            conversation,
            saved,
            attachments: Vec::new(),
            images,
        };
        if chats && (prompt.is_empty() || !self.single_turn) {
            chat.run(prompt, self.single_turn, !self.no_history)
        } else {
            chat.once(prompt)
        }
    }

    fn local(
        &self,
        mut request: Request,
        profile: Option<Profile>,
        disk: Option<DiskCache>,
    ) -> Result<Load<'_>> {
        let backend = self.compute.backend()?;
        let stored = self.model.stored(&self.compute.rope(), self.vision.takes_own_projector())?;
        let mut builder = Builder::new(self.model.open_stored(&stored, &self.compute.rope())?.into());
        builder.set_modelfile(stored.modelfile)?;
        if builder.model().config().transcribes() {
            return Err(EngineError::OnlyTranscribes.into());
        }
        let has_template = !self.raw && self.template.apply(&mut builder)?;
        if !has_template && !self.raw {
            log::warn!("the model has no chat template, so it will continue the text");
        }
        GrammarFlags::check(request.grammar.as_ref(), &builder)?;
        request.sampling = builder.sampling()?;
        // Only the prefix cache reaches the disk.
        request.cache = if disk.is_some() { CacheUse::Prefix } else { CacheUse::Session };
        builder.check_settings(&Request {
            sampling: self.sampling.over(builder.sampling()?)?,
            ..request.clone()
        })?;

        Ok(Box::new(move || {
            builder.options = Options { context: self.context.tokens(), profile, ..self.compute.options() };
            self.speculative.apply(&mut builder, &self.model)?;
            self.vision.choose(&mut builder, stored.projector);
            self.vision.place(&mut builder, &self.compute, &*backend);
            builder.disk_cache = disk;
            let template = has_template.then(|| self.template.options());
            Ok(Box::new(Local { runtime: builder.load(&*backend)?, request, template }))
        }))
    }

    fn remote(&self, address: &str, request: Request) -> Result<Load<'_>> {
        let mut options = self.template.options();
        options.variables.extend(options.thinking.map(|thinks| ("enable_thinking".into(), thinks.into())));
        let mut fields = vec![
            ("model", json!(self.model.names_any().then(|| self.model.name()).transpose()?)),
            ("max_tokens", json!(request.max_tokens)),
            ("stop", json!((!request.stop.is_empty()).then_some(request.stop))),
            ("chat_template_kwargs", json!((!options.variables.is_empty()).then_some(options.variables))),
            ("reasoning_budget_tokens", json!(options.reasoning_budget)),
        ];
        match request.grammar {
            Some(Grammar::Gbnf(grammar)) => fields.push(("grammar", grammar.into())),
            Some(Grammar::JsonSchema(schema)) => fields.push(("json_schema", schema)),
            _ => {}
        }
        let fields = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let remote = Remote::new(address, self.api_key.clone(), fields)?;
        Ok(Box::new(|| Ok(Box::new(remote))))
    }

    fn system(&self) -> Result<Option<Message>> {
        let text = match (&self.system_prompt, &self.system_prompt_file) {
            (Some(text), _) => self.text.literal(text)?,
            (_, Some(path)) => as_prompt(&input::read_file(path)?),
            (None, None) => return Ok(None),
        };
        Ok(Some(Message::system(text)))
    }

    fn images(&self) -> Result<Vec<Image>> {
        self.image.iter().flat_map(|list| split_paths(list)).map(|path| input::read_image(&path)).collect()
    }

    /// The parts of the prompt that flags give.
    fn given_parts(&self) -> Result<Vec<String>> {
        let prompt = self.text.prompt.iter().map(|text| self.text.literal(text));
        prompt.chain(self.text.file.iter().map(|path| Ok(as_prompt(&input::read_file(path)?)))).collect()
    }
}
