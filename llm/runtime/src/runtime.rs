//! A loaded model.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use kvern_engine::{ImageEncoder, Scheduler};
use kvern_models::{Model, Projector};
use kvern_plan::Profile;
use kvern_text::DecodeOptions;

use crate::encoding::EncoderThread;
use crate::prepare::{Preparer, Vision};
use crate::worker::{Command, Worker};
use crate::{
    Chat, EncodeOptions, EngineError, Error, Load, Pooler, Prepared, Request, Response, Text, Ticket, Update,
};

/// As much as a main thread usually has. Matching a grammar recurses.
const WORKER_STACK: usize = 8 << 20;

/// A model on a device, and the thread that runs it. Any number of threads may share it.
///
/// Dropping it waits for the step under way, ends all unfinished results with [`Error::Unloaded`], and frees everything.
pub struct Runtime {
    preparer: Preparer,
    sequences: usize,
    requests: AtomicU64,
    load: Arc<Mutex<Load>>,
    commands: mpsc::Sender<Command>,
    /// It is `None` only while this is dropped.
    worker: Option<JoinHandle<()>>,
}

impl Runtime {
    pub(crate) fn start(
        mut preparer: Preparer,
        scheduler: Scheduler,
        sequences: usize,
        vision: Option<(Arc<Projector>, ImageEncoder)>,
    ) -> Result<Self, Error> {
        let load = Arc::new(Mutex::default());
        let (commands, inbox) = mpsc::channel();
        if let Some((projector, encoder)) = vision {
            let commands = commands.clone();
            let encoder =
                EncoderThread::start(projector.clone(), encoder, move || _ = commands.send(Command::Wake))?;
            preparer.prompter.vision = Some(Vision::new(projector, encoder));
        }
        let worker = Worker::new(scheduler, load.clone(), commands.clone());
        let thread = thread::Builder::new().name("model".into()).stack_size(WORKER_STACK);
        let worker = thread
            .spawn(move || worker.run(&inbox))
            .map_err(|error| Error::Internal(format!("no thread could be started for the model: {error}")))?;
        Ok(Self { preparer, sequences, requests: AtomicU64::new(0), load, commands, worker: Some(worker) })
    }

    /// Prepares a request and starts it.
    pub fn run(&self, request: Request) -> Result<Response, Error> {
        Ok(self.stream(self.prepare(request)?))
    }

    /// Checks a request, writes and tokenizes its prompts and compiles its grammar, all on this thread.
    pub fn prepare(&self, request: Request) -> Result<Prepared, Error> {
        self.preparer.prepare(request)
    }

    /// Starts a request, for a reader that waits for its updates.
    pub fn stream(&self, prepared: Prepared) -> Response {
        let (sender, updates) = mpsc::channel();
        Response { updates, _ticket: self.submit(prepared, move |update| _ = sender.send(update)) }
    }

    /// Starts a request. `sink` takes each update on the worker thread, so it must not wait. It is dropped after the last.
    pub fn submit(&self, prepared: Prepared, sink: impl FnMut(Update) + Send + 'static) -> Ticket {
        let request = self.requests.fetch_add(1, Ordering::Relaxed);
        self.send(Command::Submit { request, jobs: prepared.into_jobs(), sink: Box::new(sink) });
        Ticket { request, commands: self.commands.clone() }
    }

    /// The tokens of a text, unless it is far too long for the context.
    pub fn tokenize(&self, text: &str, options: EncodeOptions) -> Result<Vec<u32>, Error> {
        self.preparer.prompter.string(text, options)
    }

    /// The same for strings and tokens in a row.
    pub fn tokenize_pieces(&self, text: &Text, options: EncodeOptions) -> Result<Vec<u32>, Error> {
        self.preparer.prompter.text(text, options)
    }

    /// The tokens of a conversation's prompt, whether or not they fit the context.
    pub fn tokenize_chat(&self, chat: &Chat) -> Result<Vec<u32>, Error> {
        Ok(self.preparer.prompter.chat(chat)?.tokens)
    }

    /// The text of tokens, with control tokens spelled out. Bytes that are not UTF-8 become U+FFFD.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, Error> {
        let tokenizer = self.model().tokenizer();
        let vocabulary = tokenizer.len().max(self.model().config().vocabulary);
        match tokens.iter().find(|&&token| token as usize >= vocabulary) {
            Some(&token) => Err(EngineError::UnknownToken { token, vocabulary }.into()),
            None => Ok(tokenizer.decode(tokens, DecodeOptions::WHOLE)),
        }
    }

    /// The model's description and tokenizer.
    pub fn model(&self) -> &Model {
        &self.preparer.prompter.model
    }

    /// The source of the chat template, if there is one that compiles.
    pub fn chat_template(&self) -> Option<&str> {
        Some(self.preparer.prompter.template.get().ok()??.source())
    }

    /// Says in a line how that template's tool calls and reasoning are read.
    pub fn describe_formats(&self) -> Option<String> {
        Some(self.preparer.prompter.template.get().ok()??.describe_formats(self.model().tokenizer()))
    }

    /// How passages become vectors, if the model was loaded for that and not to generate.
    pub fn pooler(&self) -> Option<Pooler> {
        self.preparer.pooler
    }

    /// Whether a conversation may have pictures.
    pub fn sees(&self) -> bool {
        self.preparer.prompter.vision.is_some()
    }

    /// The most tokens in a prompt and its answer.
    pub fn context(&self) -> usize {
        self.preparer.prompter.context
    }

    /// The most results that are computed at once.
    pub fn sequences(&self) -> usize {
        self.sequences
    }

    /// The counts of jobs and pages, as of the latest step.
    pub fn load(&self) -> Load {
        *self.load.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records the steps of later requests in `profile`, or with `None` stops recording.
    pub fn profile(&self, profile: Option<Profile>) {
        self.send(Command::Profile(profile));
    }

    fn send(&self, command: Command) {
        // The worker listens until this is dropped, even after a panic.
        _ = self.commands.send(command);
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.send(Command::Stop);
        // A sink may have held the last reference, and a thread cannot wait for itself.
        if let Some(worker) = self.worker.take().filter(|_| !Worker::is_this_thread()) {
            _ = worker.join();
        }
    }
}
