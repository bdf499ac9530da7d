//! `kvern embed`: a vector for each line of a text.

use std::collections::VecDeque;

use clap::{Args, ValueEnum};
use itertools::Itertools;
use kvern_base::log;
use kvern_plan::Profile;
use kvern_runtime::{
    Builder, EngineError, Error, Event, Input, Norm, Options, Passage, Pool, Pooler, Response,
};

use crate::flags::{ComputeFlags, ContextFlag, ModelFlags, PoolingFlags, ProfileFlag, TextFlags};
use crate::outcome::{Failure, Result, print};
use crate::{input, progress};

const EXAMPLE: &str = r"Examples:
  kvern embed sentence-transformers/all-MiniLM-L6-v2 -f sentences.txt
  kvern embed cross-encoder/ms-marco-MiniLM-L6-v2 -p 'What is rye?\tRye is a grain.'";

/// How many inputs are sent ahead of the one that is printed next. It is enough to fill every step.
const AHEAD: usize = 1024;

/// Embed or rank each line of -p, -f or standard input
#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct Embed {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten, next_help_heading = "Text")]
    text: TextFlags,
    /// What separates inputs [default: a line end]
    #[arg(long, value_name = "TEXT", value_parser = separator, default_value = "\n", hide_default_value = true)]
    embd_separator: String,
    /// What separates a query from its document [default: a tab]
    #[arg(long, value_name = "TEXT", value_parser = separator, default_value = "\t", hide_default_value = true)]
    cls_separator: String,
    /// The model's prompt to put first, such as query; '' is none
    #[arg(long, value_name = "NAME")]
    prompt_name: Option<String>,
    #[command(flatten)]
    context: ContextFlag,
    #[command(flatten, next_help_heading = "Results")]
    pooling: PoolingFlags,
    /// Scale to a p-norm of 1; -1 leaves it
    #[arg(long, value_name = "P", value_parser = norm, default_value = "2")]
    embd_normalize: Norm,
    /// json (OpenAI's form), array or raw
    #[arg(long, value_name = "FORMAT", default_value = "json", hide_possible_values = true)]
    embd_output_format: Format,
    #[arg(long, alias = "embedding", hide = true)]
    embeddings: bool,
    #[command(flatten)]
    compute: ComputeFlags,
    #[command(flatten)]
    profile: ProfileFlag,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Array,
    Raw,
}

impl Embed {
    pub fn run(&self) -> Result {
        self.profile.around(|profile| self.embed(profile))
    }

    fn embed(&self, profile: Option<Profile>) -> Result {
        let backend = self.compute.backend()?;
        let mut builder = Builder::new(self.model.open(&self.compute.rope())?.into());
        let pooler = builder.set_pooling(self.pooling.pooling())?;
        let mut text = input::as_prompt(&self.text.read()?);
        if self.embd_separator == "\n" {
            text = input::with_line_feeds(text);
        }
        let inputs = || text.split(&self.embd_separator).enumerate();
        let is_blank = |line: &str| line.trim().is_empty();
        // Blank lines at the end are no inputs. To skip one before that would shift the numbers of the rest.
        let Some((last, _)) = inputs().filter(|(_, line)| !is_blank(line)).last() else {
            return Err(Failure::Usage("there is no text; give some with -p, -f or standard input".into()));
        };
        let total = last + 1;
        if let Some((index, _)) = inputs().take(total).find(|(_, line)| is_blank(line)) {
            return Err(failure(index, EngineError::EmptyPrompt.into()));
        }
        let context = self.context.tokens();
        builder.options =
            Options { context, sequences: Pooler::SEQUENCES, profile, ..self.compute.options() };
        let runtime = builder.load(&*backend)?;

        // Every input is checked before the work starts.
        let mut requests = Vec::with_capacity(total);
        for (index, line) in inputs().take(total) {
            let (passages, prompt_name) =
                (vec![self.passage(line, pooler, index)?], self.prompt_name.clone());
            let input = Input::Pool(Pool { prompt_name, norm: self.embd_normalize, ..Pool::new(passages) });
            let request = runtime.prepare(input.into()).map_err(|error| failure(index, error))?;
            request.prompts().for_each(|tokens| log::debug!("tokens: {tokens:?}"));
            requests.push(request);
        }
        let bar = progress::counting("Embedding", total, "inputs");
        let mut unsent = requests.into_iter().map(|request| runtime.stream(request));
        let mut responses: VecDeque<_> = unsent.by_ref().take(AHEAD).collect();
        for index in 0..total {
            responses.extend(unsent.next());
            let response = responses.pop_front().expect("each input has a response");
            let vector = vector(response).map_err(|error| failure(index, error))?;
            let line = self.embd_output_format.line(&vector, index, total)?;
            progress::make_room(|| print(&line))?;
            bar.inc(1);
        }
        Ok(())
    }

    fn passage(&self, line: &str, pooler: Pooler, index: usize) -> Result<Passage> {
        match line.split_once(&self.cls_separator).filter(|_| pooler.ranks()) {
            Some((query, document)) => Ok(Passage::Pair { query: query.into(), document: document.into() }),
            None if pooler.gives_relevance() => Err(Failure::Failed(format!(
                "input {} is not a query and a document with {:?} between them (--cls-separator)",
                index + 1,
                self.cls_separator
            ))),
            None => Ok(Passage::Text(line.into())),
        }
    }
}

impl Format {
    /// One of `total` vectors, with the start or the end of the whole where that is due.
    fn line(self, vector: &[f32], index: usize, total: usize) -> Result<String> {
        let numbers = serde_json::to_string(vector)?;
        let (start, item, end) = match self {
            Self::Json => (
                "{\"object\":\"list\",\"data\":[\n",
                format!(r#"{{"object":"embedding","index":{index},"embedding":{numbers}}}"#),
                "\n]}",
            ),
            Self::Array => ("[\n", numbers, "\n]"),
            Self::Raw => return Ok(vector.iter().join(" ") + "\n"),
        };
        Ok([if index == 0 { start } else { "" }, &item, if index + 1 == total { end } else { "," }, "\n"]
            .concat())
    }
}

fn vector(response: Response) -> std::result::Result<Vec<f32>, Error> {
    match response.flat_map(|update| update.events).next() {
        Some(Event::Pooled(vector)) => Ok(vector),
        Some(Event::Failed(error)) => Err(error),
        _ => unreachable!("a passage has one event"),
    }
}

fn failure(index: usize, error: Error) -> Failure {
    let number = index + 1;
    Failure::Failed(match error {
        Error::Passage { cause, .. } => return failure(index, *cause),
        Error::Engine(EngineError::ContextExceeded { tokens, context }) => {
            format!("input {number} has {tokens} tokens, but the context holds {context}; split it")
        }
        Error::Engine(EngineError::EmptyPrompt) => format!("input {number} is empty"),
        Error::Invalid(cause) => cause,
        error => format!("input {number}: {error}"),
    })
}

fn separator(text: &str) -> std::result::Result<String, &'static str> {
    input::unescape(text).ok().filter(|text| !text.is_empty()).ok_or("expected some text")
}

fn norm(text: &str) -> std::result::Result<Norm, &'static str> {
    text.parse().ok().and_then(Norm::from_code).ok_or("expected a whole number from -1 to 255")
}
